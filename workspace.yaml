# Serves the tables of $LAKETENDER_CONFIG, else of ./laketender.yaml, else none.
load_from:
  - python_module:
      module_name: laketender_orchestration.location
      location_name: laketender
