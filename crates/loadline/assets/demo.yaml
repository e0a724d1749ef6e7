# Edit this file while the demo runs: each save takes effect at once.
# `loadline explain` lists the keys.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: demo
  annotations:
    loadline.io/scheduler: round-robin
    loadline.io/probe: http
spec:
  type: LoadBalancer
  ports:
    - {name: http, port: @PORT@}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-blue
  namespace: demo
  labels: {kubernetes.io/service-name: web}
  annotations:
    loadline.io/weight: "1" # try "3", or "0"
addressType: IPv4
ports: [{name: http, port: @BLUE@}]
endpoints: [{addresses: [127.0.0.1]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-green
  namespace: demo
  labels: {kubernetes.io/service-name: web}
addressType: IPv4
ports: [{name: http, port: @GREEN@}]
endpoints: [{addresses: [127.0.0.1]}]
