output "queue_url" {
  description = "The value for `uploads.queue` in the pipeline file."
  value       = aws_sqs_queue.uploads.url
}

output "queue_arn" {
  description = "The target for notifications that you set up yourself."
  value       = aws_sqs_queue.uploads.arn
}

output "dead_letter_queue_url" {
  description = "Holds the messages that were not S3 notifications."
  value       = aws_sqs_queue.dead_letters.url
}

output "policy_arn" {
  description = "The policy for whatever runs graphwright."
  value       = aws_iam_policy.graphwright.arn
}
