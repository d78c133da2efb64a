locals {
  statements = [
    {
      # Not narrowed to prefixes: HeadBucket needs it whole, and without it a HeadObject on a
      # missing key answers 403 in place of 404.
      Sid      = "List"
      Action   = ["s3:ListBucket"]
      Resource = distinct(values(local.buckets))
    },
    {
      Sid      = "Read"
      Action   = ["s3:GetObject"]
      Resource = distinct(values(local.objects))
    },
    {
      Sid      = "Write"
      Action   = ["s3:PutObject", "s3:AbortMultipartUpload"]
      Resource = distinct([for uri in local.outputs : local.objects[uri]])
    },
    {
      # An output's stale shards, and the audit files that compaction has merged. Never a commit.
      Sid    = "Delete"
      Action = ["s3:DeleteObject"]
      Resource = distinct(concat(
        [for uri in var.destinations : local.objects[uri]],
        [for table in ["results", "changes"] : "${trimsuffix(local.objects[var.audit], "*")}${table}/*"],
      ))
    },
    {
      Sid      = "FindAbandonedUploads"
      Action   = ["s3:ListBucketMultipartUploads"]
      Resource = distinct([for uri in local.outputs : local.buckets[uri]])
    },
    {
      Sid      = "ReceiveEvents"
      Action   = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility"]
      Resource = [aws_sqs_queue.uploads.arn]
    },
    {
      Sid      = "UseKey"
      Action   = ["kms:Decrypt", "kms:GenerateDataKey"]
      Resource = compact([var.kms_key_arn])
    },
  ]
}

resource "aws_iam_policy" "graphwright" {
  name        = var.name
  description = "Reads models, and writes their outputs and audit log."

  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for each in local.statements : merge(each, { Effect = "Allow" }) if length(each.Resource) > 0]
  })
}

resource "aws_iam_role_policy_attachment" "graphwright" {
  for_each   = var.role_names
  role       = each.key
  policy_arn = aws_iam_policy.graphwright.arn
}
