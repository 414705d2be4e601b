apiVersion: 1
providers:
  - name: pg-drain
    type: file
    options: { path: /etc/grafana/dashboards }
