{{- if not .Values.tenant.enabled }}
{{- $isLocal := has .Values.admin.address (list "127.0.0.1" "::1") }}
{{- $admin := and $isLocal .Values.monitoring.serviceMonitor | ternary "$(HOST_IP)" .Values.admin.address }}
{{- /* `helm upgrade --reuse-values` brings no default for a new value. */}}
{{- $linger := hasKey .Values "lingerTimeoutSeconds" | ternary .Values.lingerTimeoutSeconds 3600 | int }}
{{- $grace := add .Values.stopTimeoutSeconds 5 }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "loadline.selector" . | nindent 6 }}
  # The new pod starts beside the old, and takes its sockets over. To declare the node's ports would keep it out.
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "loadline.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "loadline.pod" . | nindent 6 }}
      affinity: {{ toJson .Values.affinity }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      hostNetwork: true
      dnsPolicy: {{ .Values.dnsPolicy | default "ClusterFirstWithHostNet" }}
      # A Service named loadline would otherwise set LOADLINE_* variables.
      enableServiceLinks: false
      # Only a pod that has handed over takes this long, and no rollout or drain waits for it.
      terminationGracePeriodSeconds: {{ max $grace (add $linger 5) }}
      containers:
        - name: loadline
          {{- include "loadline.image" . | nindent 10 }}
          command: [loadline]
          args:
            - run
            - --kube
            - --take-over
            - --dead-after={{ .Values.deadAfterMilliseconds | default 400 }}
            - --node=$(NODE_NAME)
            - --namespace={{ .Release.Namespace }}
            - --classless={{ .Values.classless }}
            - --forwarding={{ .Values.forwarding }}
            - --direct={{ .Values.direct }}
            - --tunnel-port={{ .Values.tunnelPort }}
            - --stop-timeout={{ .Values.stopTimeoutSeconds }}
            - "--peer-address=[$(HOST_IP)]:{{ .Values.peerPort }}"
            {{- if .Values.ignoreExcludeLabel }}
            - --ignore-exclude-label
            {{- end }}
            {{- with .Values.interface }}
            - --interface={{ . }}
            {{- end }}
            {{- with .Values.dnsZone }}
            - --dns-zone={{ . }}
            - "--dns-listen=[$(HOST_IP)]:{{ $.Values.dnsPort }}"
            {{- range $.Values.dnsServers }}
            - {{ printf "--dns-server=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if not .Values.kubelb.serve }}
            - --disable-dialect=kubelb
            {{- end }}
            {{- if .Values.allowLegacyTLS }}
            - --allow-legacy-tls
            {{- end }}
            {{- with .Values.region }}
            - --region={{ . }}
            {{- end }}
            {{- if not .Values.readSecrets }}
            - --own-secrets-only
            {{- end }}
            {{- with .Values.acme }}
            {{- if .directory }}
            {{- if not .acceptTerms }}{{ fail "acme.directory needs acme.acceptTerms=true; read the CA's terms first" }}{{ end }}
            - --acme-directory={{ .directory }}
            - --acme-accept-terms
            {{- end }}
            {{- if .email }}
            - --acme-email={{ .email }}
            {{- end }}
            {{- if .ca }}
            - --acme-ca=/etc/loadline/ca.pem
            {{- end }}
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - "--webhook-listen=[$(HOST_IP)]:{{ .Values.webhook.port }}"
            - --webhook-name={{ .Release.Name }}-webhook
            {{- if not .Values.webhook.refuse }}
            - --webhook-only-warns
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            # A variable, so that `loadline status` in the pod finds it too.
            - {name: LOADLINE_ADMIN, value: "{{ $admin }}:{{ .Values.admin.port }}"}
            {{- if .Values.admin.tokenSecret }}
            - {name: LOADLINE_ADMIN_TOKEN_FILE, value: /etc/loadline-admin/token}
            {{- end }}
            {{- /* These are variables, which an older image passes over. */}}
            {{- if not (include "loadline.servesGateways" .) }}
            - {name: LOADLINE_DISABLE_GATEWAY_API, value: "true"}
            {{- else if eq (include "loadline.classCreator" .) "leader" }}
            - {name: LOADLINE_CREATE_GATEWAY_CLASS, value: {{ quote .Release.Name }}}
            {{- end }}
            {{- if not (include "loadline.servesIngresses" .) }}
            - {name: LOADLINE_DISABLE_INGRESS, value: "true"}
            {{- else if (.Values.ingress | default dict).takeOver }}
            - {name: LOADLINE_INGRESS_CLASS, value: {{ join "," .Values.ingress.takeOver | quote }}}
            {{- end }}
            {{- if or .Values.acme.eabKeyId .Values.acme.eabSecret }}
            - {name: LOADLINE_ACME_EAB_KEY_ID, value: {{ required "acme.eabSecret needs acme.eabKeyId" .Values.acme.eabKeyId | quote }}}
            - {name: LOADLINE_ACME_EAB_KEY_FILE, value: /etc/loadline-eab/key}
            {{- end }}
            {{- if .Values.acme.sharedAccount }}
            - {name: LOADLINE_ACME_SHARED_ACCOUNT, value: "true"}
            {{- end }}
            {{- with .Values.acme.resolver }}
            - {name: LOADLINE_ACME_RESOLVER, value: {{ quote . }}}
            {{- end }}
            - {name: LOADLINE_LINGER_TIMEOUT, value: {{ quote $linger }}}
            - {name: LOADLINE_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: LOADLINE_BPF_FS, value: /run/bpf}
            - {name: LOADLINE_INSTANCE, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          # Until then, the last pod answers the other probes.
          startupProbe:
            exec: {command: [loadline, started]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
            terminationGracePeriodSeconds: {{ $grace }}
          {{- $host := $isLocal | ternary .Values.admin.address "" | quote }}
          readinessProbe:
            httpGet: {host: {{ $host }}, port: {{ .Values.admin.port }}, path: /readyz}
            periodSeconds: 2
          livenessProbe:
            httpGet: {host: {{ $host }}, port: {{ .Values.admin.port }}, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: {{ $grace }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            # Kubernetes gives added capabilities to no other user.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            {{- /* `helm upgrade --reuse-values` brings no default for a new value. */}}
            {{- with hasKey .Values "seLinuxType" | ternary .Values.seLinuxType "spc_t" }}
            seLinuxOptions: {type: {{ quote . }}, level: s0}
            {{- end }}
            capabilities:
              drop: [ALL]
              # For local routes, for ARP and NDP, for ports below 1024, and for the kernel path. Without PERFMON
              # the verifier also walks branches that can't be taken, and most kernels then refuse the programs.
              add: [NET_ADMIN, NET_RAW, NET_BIND_SERVICE, BPF, PERFMON]
          volumeMounts:
            - {name: state, mountPath: /var/lib/loadline}
            # containerd's AppArmor profile denies writes under /sys/fs.
            - {name: bpf, mountPath: /run/bpf}
            {{- if .Values.acme.ca }}
            - {name: acme-ca, mountPath: /etc/loadline, readOnly: true}
            {{- end }}
            {{- if .Values.acme.eabKeyId }}
            - {name: acme-eab, mountPath: /etc/loadline-eab, readOnly: true}
            {{- end }}
            {{- if .Values.admin.tokenSecret }}
            - {name: admin-token, mountPath: /etc/loadline-admin, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.admin.tokenSecret }}
        - {name: admin-token, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if .Values.acme.ca }}
        - {name: acme-ca, configMap: {name: {{ .Release.Name }}-acme-ca}}
        {{- end }}
        {{- if .Values.acme.eabKeyId }}
        - {name: acme-eab, secret: {secretName: {{ required "acme.eabKeyId needs acme.eabSecret" .Values.acme.eabSecret | quote }}}}
        {{- end }}
        - {name: bpf, hostPath: {path: /sys/fs/bpf}}
        - name: state
          hostPath: {path: {{ quote .Values.stateDirectory }}, type: DirectoryOrCreate}
{{- end }}
