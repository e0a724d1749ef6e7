# HTTPS with a certificate from the operator's ACME directory, and one request in twenty to a canary.
apiVersion: v1
kind: Service
metadata:
  name: shop
  annotations:
    loadline.io/protocol: http
    loadline.io/acme-domains: shop.example.com
    loadline.io/redirect: "true"
    loadline.io/split: |
      [{"service": "shop", "weight": 19}, {"service": "shop-canary", "weight": 1}]
spec:
  type: LoadBalancer
  selector: {app: shop, track: stable}
  ports:
    - {name: http, port: 80, targetPort: 8080}
    - {name: https, port: 443, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: shop-canary
spec:
  selector: {app: shop, track: canary}
  ports:
    - {name: http, port: 8080}
