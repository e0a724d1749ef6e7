groups:
  - name: loadline
    rules:
      - alert: LoadlineMachineDown
        expr: up{job="loadline"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Loadline on {{ $labels.instance }} doesn't answer."}
      - alert: LoadlineHasNoLeader
        expr: max(loadline_leader) == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "No machine leads, so new Services get no address."}
      - alert: LoadlineCutOffFromApiServer
        expr: loadline_config_age_seconds > 300
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} serves by a plan that is over five minutes old."}
      - alert: LoadlineBalancerNotReady
        expr: max by (namespace, name) (loadline_balancer_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "An address of {{ $labels.namespace }}/{{ $labels.name }} is not served."}
      - alert: LoadlineBalancerRejected
        expr: max by (namespace, name) (loadline_balancer_rejected) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The last change to {{ $labels.namespace }}/{{ $labels.name }} is not in force."}
      - alert: LoadlineBalancerFailing
        expr: max by (namespace, name, cause) (loadline_balancer_health{state="failing"})
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Every client of {{ $labels.namespace }}/{{ $labels.name }} fails: {{ $labels.cause }}."}
      - alert: LoadlineBalancerDegraded
        expr: |
          max by (namespace, name, cause) (loadline_balancer_health{state="degraded"})
            unless on (namespace, name) loadline_balancer_health{state="failing"}
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.namespace }}/{{ $labels.name }} is degraded: {{ $labels.cause }}."}
      - alert: LoadlineRouteFailing
        expr: max by (route_kind, route_namespace, route, cause) (loadline_route_health{state="failing"})
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Every client of {{ $labels.route_kind }} {{ $labels.route_namespace }}/{{ $labels.route }} fails: {{ $labels.cause }}."}
      - alert: LoadlineListenerHasNoMember
        expr: max by (namespace, name, port) (loadline_listener_health{state="failing", cause=~"no_endpoints|members_down"})
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.namespace }}/{{ $labels.name }} has no member that is up on port {{ $labels.port }}."}
      - alert: LoadlinePoolNearlyFull
        expr: max by (pool) (loadline_pool_addresses_used / (loadline_pool_addresses_used + loadline_pool_addresses_free)) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The pool {{ $labels.pool }} is {{ $value | humanizePercentage }} full."}
      - alert: LoadlineManyServerErrors
        expr: |
          sum by (namespace, name) (rate(loadline_http_responses_total{class="5xx"}[5m]))
            / sum by (namespace, name) (rate(loadline_http_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.namespace }}/{{ $labels.name }} answers {{ $value | humanizePercentage }} with 5xx."}
      - alert: LoadlineCertificateExpires
        expr: min by (namespace, name, port) (loadline_certificate_overdue_timestamp_seconds) < time()
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "A certificate of {{ $labels.namespace }}/{{ $labels.name }} is missing, or overdue for renewal."}
      - alert: LoadlineCertificateOrdersFail
        expr: max(loadline_acme_names_failing) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} names get no new certificate; `loadline status` says why."}
      - alert: LoadlineKernelTableNearlyFull
        expr: loadline_kernel_flows / loadline_kernel_flows_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The flow table on {{ $labels.instance }} is {{ $value | humanizePercentage }} full."}
      - alert: LoadlineHasNoKernelPath
        expr: loadline_kernel_path_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The kernel path failed to start on {{ $labels.instance }}; `loadline status` says why."}
      - alert: LoadlineDirectWayBroken
        expr: loadline_direct_way_faults > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} can't reach other machines' pods directly: {{ $labels.cause }}."}
      - alert: LoadlineFirewallRejectsClients
        expr: loadline_firewall_rejecting == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The firewall on {{ $labels.instance }} rejects a balancer's clients."}
      - alert: LoadlineBgpSessionDown
        expr: loadline_bgp_session_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no session with {{ $labels.peer }}."}
