apiVersion: v2
name: sealrun
description: Sealrun's workers and review page, for a Temporal server and an S3 bucket that you have.
version: 0.1.0
appVersion: 0.1.0
