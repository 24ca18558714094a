# Start it with: serve run serve.yaml
# Every node needs gpux-tui with its extra "ray", and this folder.
proxy_location: EveryNode
http_options:
  host: 127.0.0.1
  port: 8080

applications:
  - name: embed
    route_prefix: /
    import_path: gpux_tui.serve.ray_deployment:application
    args:
      # A replica takes the project from its working directory if this export is there, as with
      # runtime_env.working_dir. Otherwise it takes it from this folder on its own node.
      name: embed
      folder: <FOLDER>/exports/ray
    deployments:
      - name: Model
        num_replicas: 2
        max_ongoing_requests: 8
        max_queued_requests: 256
        ray_actor_options:
          num_cpus: 1
          num_gpus: 0
