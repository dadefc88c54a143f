# The network of all hosts: copy this one file to each. The fields are listed in docs/reference/network-file.md.
version: 1

hosts:
  - {name: node1, tunnel_ip: 198.51.100.1}
  - {name: node2, tunnel_ip: 198.51.100.2}

networks:
  # An overlay between the hosts.
  - {id: app, network_type: vxlan, segmentation_id: 5001}
  # VLAN 30 on the bridge that bridge_mappings gives for physnet1.
  - {id: lan, network_type: vlan, physical_network: physnet1, segmentation_id: 30}

# These are enforced unless firewall_driver is noop.
security_groups:
  - id: app
    rules:
      - {direction: egress}
      - {direction: ingress, remote_group_id: app, description: members reach each other}
      - {direction: ingress, protocol: icmp, port_range_min: 8, description: ping}
      - {direction: ingress, protocol: tcp, port_range_min: 22, port_range_max: 22, remote_ip_prefix: 203.0.113.0/24}

# The dhcp extension answers from these. The qos, log and local_ip extensions have lists of their own.
subnets:
  - {id: app4, network_id: app, cidr: 192.0.2.0/24}

# A port is wired once an interface on br-int carries its id:
#   ovs-vsctl add-port br-int tap0 -- set Interface tap0 external_ids:iface-id=app1
ports:
  - id: app1
    network_id: app
    host: node1
    mac_address: "fa:16:3e:00:01:01"
    fixed_ips: [192.0.2.11]
    security_groups: [app]
  - id: app2
    network_id: app
    host: node2
    mac_address: "fa:16:3e:00:01:02"
    fixed_ips: [192.0.2.12]
    security_groups: [app]
  # Without port security a guest may use any address, as a router must.
  - id: gateway
    network_id: lan
    host: node1
    mac_address: "fa:16:3e:00:02:01"
    port_security_enabled: false
