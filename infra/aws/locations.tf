data "aws_partition" "current" {}

data "aws_caller_identity" "current" {}

locals {
  # A prefix is empty, or ends with a slash.
  locations = {
    for uri in distinct(concat(var.sources, var.destinations, var.sample_folders, [var.audit])) :
    uri => regex("^s3://(?P<bucket>[^/]+)/(?P<prefix>.*)$", "${trimsuffix(uri, "/")}/")
  }

  s3_arn  = "arn:${data.aws_partition.current.partition}:s3:::"
  buckets = { for uri, at in local.locations : uri => "${local.s3_arn}${at.bucket}" }
  objects = { for uri, at in local.locations : uri => "${local.s3_arn}${at.bucket}/${at.prefix}*" }

  outputs        = concat(var.destinations, [var.audit])
  source_buckets = toset([for uri in var.sources : local.locations[uri].bucket])
  output_buckets = toset([for uri in local.outputs : local.locations[uri].bucket])
}
