# For kolla-ansible: add these to globals.yml, or to the variables of the hosts that go first.
neutron_openvswitch_agent_image_full: registry.example.com/neutron-l2agent:1

# The stock check asks "ss" for the agent's connections, which it cannot see in a process that has capabilities.
neutron_openvswitch_agent_healthcheck_test:
  - CMD-SHELL
  - curl --silent --show-error --fail --unix-socket /var/lib/neutron/kolla/l2agent.sock http://localhost/readyz
