# Your own flows, written as for ovs-ofctl. The static_flows extension keeps them on the switch.
# Use table 0, or those from 200 up. A flow on br-int that outputs packets itself takes them round
# security groups, and is refused unless its entry has "bypasses_filters: true".

# No guest sends mail directly. each_port repeats the flow for every wired port, and fills in
# {ofport}, {mac} and {vlan}.
- bridge: br-int
  each_port: true
  flow: table=0,priority=200,in_port={ofport},tcp,tp_dst=25,actions=drop

# Keep multicast DNS out of the tunnels.
- bridge: br-tun
  flow: table=0,priority=200,udp,tp_dst=5353,actions=drop
