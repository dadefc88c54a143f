# For openstack-helm's neutron chart: helm upgrade neutron CHART --reuse-values --values openstack-helm.yaml
images:
  tags:
    neutron_openvswitch_agent: registry.example.com/neutron-l2agent:1
