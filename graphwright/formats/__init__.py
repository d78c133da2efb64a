"""GraphDef, MetaGraph and SavedModel, read and written."""
