# For `loadline run --dir`: a balancer on 127.80.0.1:8080, in front of two local servers.
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    loadline.io/scheduler: least-connections
    loadline.io/probe: http
    loadline.io/probe-path: /healthz
spec:
  type: LoadBalancer
  ports:
    - {name: http, port: 8080}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web
  labels: {kubernetes.io/service-name: web}
addressType: IPv4
ports:
  - {name: http, port: 3000}
endpoints:
  - addresses: [127.0.0.2]
  - addresses: [127.0.0.3]
