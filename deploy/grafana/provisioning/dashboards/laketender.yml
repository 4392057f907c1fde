apiVersion: 1
providers:
  - name: Laketender
    type: file
    options:
      path: /etc/grafana/dashboards
