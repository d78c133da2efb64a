"""Puts outputs in their destination, and their rows in the audit log."""
