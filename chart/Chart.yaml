apiVersion: v2
name: loadline
description: A managed load balancer for Kubernetes Services, on your own machines
type: application
version: 0.1.0
appVersion: 0.1.0
# The first with the validation functions that the definitions use. ipMode needs 1.30.
kubeVersion: ">=1.31.0-0"
