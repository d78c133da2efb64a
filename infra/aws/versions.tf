terraform {
  required_version = ">= 1.8"

  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = ">= 6.0, < 7.0"
    }
  }
}
