apiVersion: 1

datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 10s
      exemplarTraceIdDestinations:
        # The browser follows this link. $$ keeps provisioning from reading a variable here.
        - name: trace_id
          url: http://127.0.0.1:16686/trace/$${__value.raw}
          urlDisplayLabel: Open in Jaeger
