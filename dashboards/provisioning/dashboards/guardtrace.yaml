apiVersion: 1

providers:
  - name: guardtrace
    folder: guardtrace
    type: file
    options:
      path: /etc/guardtrace/dashboards
