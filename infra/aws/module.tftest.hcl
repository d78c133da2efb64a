# Evaluates the module against a mock provider, so it needs no account and makes no request.

mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }

  mock_resource "aws_sqs_queue" {
    defaults = { arn = "arn:aws:sqs:us-east-1:123456789012:uploads" }
  }
}

variables {
  sources        = ["s3://new/raw/", "s3://new/raw/nested", "s3://new/café models", "s3://old"]
  destinations   = ["s3://ready/models"]
  audit          = "s3://new/audit"
  create_buckets = ["new"]
}

run "existing_buckets_are_left_alone" {
  assert {
    condition     = keys(aws_s3_bucket_notification.uploads) == ["new"] && keys(aws_s3_bucket_lifecycle_configuration.tidy) == ["new"]
    error_message = "An existing bucket's configuration was replaced without being asked for."
  }

  assert {
    condition     = toset(aws_s3_bucket_notification.uploads["new"].queue[*].filter_prefix) == toset(["raw/", "caf%C3%A9+models/"])
    error_message = "Notification prefixes must be encoded, and must not overlap."
  }

  assert {
    condition = {
      for each in jsondecode(aws_iam_policy.graphwright.policy).Statement : each.Sid => each.Resource
      if contains(["Write", "Delete", "UseKey"], each.Sid)
      } == {
      Write  = ["arn:aws:s3:::ready/models/*", "arn:aws:s3:::new/audit/*"]
      Delete = ["arn:aws:s3:::ready/models/*", "arn:aws:s3:::new/audit/results/*", "arn:aws:s3:::new/audit/changes/*"]
    }
    error_message = "Sources must be read-only, and commit records must not be deletable."
  }
}

run "existing_buckets_can_opt_in" {
  variables {
    replace_notifications   = true
    replace_lifecycle_rules = true
  }

  assert {
    condition     = keys(aws_s3_bucket_notification.uploads) == ["new", "old"] && keys(aws_s3_bucket_lifecycle_configuration.tidy) == ["new", "ready"]
    error_message = "Opting in must cover the existing source and output buckets."
  }
}
