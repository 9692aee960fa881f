ignore_checks:
  # The CDK writes DependsOn for a function's role even where a GetAtt already implies it.
  - W3005
