# Routes and Ingresses with every match and filter that reads a client's or a member's text.
apiVersion: loadline.io/v1alpha1
kind: AddressPool
metadata: {name: all}
spec: {scope: Public, addresses: [192.0.2.0/28]}
---
apiVersion: v1
kind: Service
metadata: {name: app}
spec: {ports: [{port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec: {gatewayClassName: loadline, listeners: [{name: http, protocol: HTTP, port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: edge}]
  hostnames: [a.test, "*.b.test"]
  rules:
    - matches:
        - {path: {type: RegularExpression, value: "/r/[a-z]+"}, method: POST}
        - {headers: [{name: x-a, value: b}], queryParams: [{name: q, value: "a b"}]}
      backendRefs: [{name: app, port: 80}]
    - matches: [{path: {value: /rewrite}}]
      filters:
        - {type: URLRewrite, urlRewrite: {hostname: c.test, path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}
        - {type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: cookie, value: a=b}], remove: [x-a]}}
        - {type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: vary, value: x-a}]}}
      backendRefs: [{name: app, port: 80}]
    - matches: [{path: {value: /redirect}}]
      filters:
        - {type: RequestRedirect, requestRedirect: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}
    - filters:
        - {type: CORS, cors: {allowOrigins: ["https://*.a.test"], allowHeaders: ["*"], allowCredentials: true}}
      backendRefs: [{name: app, port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: loadline
  annotations: {loadline.io/nginx-config-map: default/class}
spec: {controller: loadline.io/ingress}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: class}
data: {use-forwarded-headers: "true", proxy-real-ip-cidr: 192.0.2.0/24}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: patterns
  annotations:
    nginx.ingress.kubernetes.io/rewrite-target: /$2?from=$1
    nginx.ingress.kubernetes.io/x-forwarded-prefix: /$1
    nginx.ingress.kubernetes.io/upstream-hash-by: $arg_q$cookie_a$http_x_a
    nginx.ingress.kubernetes.io/proxy-redirect-from: http://app/
    nginx.ingress.kubernetes.io/proxy-redirect-to: https://$host/
spec:
  ingressClassName: loadline
  rules:
    - host: a.test
      http:
        paths:
          - {path: "/(rewrite|r)/(.*)", pathType: ImplementationSpecific, backend: {service: {name: app, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: plain
  annotations:
    nginx.ingress.kubernetes.io/affinity: cookie
    nginx.ingress.kubernetes.io/enable-cors: "true"
    nginx.ingress.kubernetes.io/cors-allow-origin: https://*.a.test
    nginx.ingress.kubernetes.io/app-root: /start
    nginx.ingress.kubernetes.io/from-to-www-redirect: "true"
spec:
  ingressClassName: loadline
  rules:
    - host: b.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}
          - {path: /r/, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: redirect
  annotations: {nginx.ingress.kubernetes.io/permanent-redirect: "https://c.test$request_uri"}
spec:
  ingressClassName: loadline
  rules:
    - http:
        paths:
          - {path: /redirect, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}
