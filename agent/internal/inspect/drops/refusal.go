package drops

import (
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/usertext"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Refusal is a packet that port security or the firewall has dropped.
type Refusal struct {
	Packet
	Table flow.Table
	// PortID is the port whose filter it was in, which is empty if the agent does not know it.
	PortID    string
	Direction resource.Direction
	// State is conntrack's, and is zero for the first packet of a connection too.
	State flow.ConnState
}

// Reason says why, in a tenant's terms.
func (r Refusal) Reason(src source.Reader) string {
	port := "port " + r.PortID
	if r.PortID == "" {
		port = "a port that the agent does not know"
	}
	const pairWould = "; an allowed address pair would permit it"
	switch table := r.Table; {
	case r.Tagged:
		return "port security: " + port + " may have no VLAN tags, unless it has a trunk"
	case table == pipeline.FirewallSource || table == pipeline.MACSpoof:
		return fmt.Sprintf("port security: %s is not a MAC address of %s", r.SrcMAC, port) + pairWould
	case !r.Src.IsValid():
		return fmt.Sprintf("port security: %s passes only IP and ARP, and permitted_ethertypes does not have %s", port, r.Service)
	case (table == pipeline.FirewallClaims || table == pipeline.ARPSpoof) && r.Target.IsValid():
		return fmt.Sprintf("port security: %s is not an address of %s", r.Target, port) + pairWould
	case table == pipeline.FirewallUnaddressed || table == pipeline.FirewallClaims || table == pipeline.ARPSpoof:
		return fmt.Sprintf("port security: %s is not an address of %s", r.Src, port) + pairWould
	case table == pipeline.FirewallEgress && strings.HasPrefix(r.Service, "icmp"):
		return "port security: " + port + " may not act as an IPv6 router"
	case table == pipeline.FirewallEgress:
		return "port security: " + port + " may not act as a DHCP server"
	case table == pipeline.FirewallVerdict && r.PortID != "":
		return r.noRule(src)
	case table == pipeline.FirewallState:
		return r.stateReason(port)
	}
	return fmt.Sprintf("the %s filter of %s refuses it in table %d (%s)", r.Direction, port, r.Table, pipeline.TableName(pipeline.Integration, r.Table))
}

// noRule speaks of a reply by its connection's first packet, whose rules it has to meet.
func (r Refusal) noRule(src source.Reader) string {
	direction, service, peer := r.Direction, r.Service, r.Src
	if direction == resource.Egress {
		peer = r.Dst
	}
	var tail string
	if r.State&flow.StateReply != 0 {
		direction = map[resource.Direction]resource.Direction{resource.Ingress: resource.Egress, resource.Egress: resource.Ingress}[direction]
		service = r.AnswersService
		tail = " any more, so its connection has ended"
	}
	way := "from"
	if direction == resource.Egress {
		way = "to"
	}
	what := fmt.Sprintf("%s %s %s%s", service, way, peer, tail)
	ids := src.Port(r.PortID).Port.SecurityGroups
	if len(ids) == 0 {
		return fmt.Sprintf("port %s has no security group, so no %s rule allows %s", r.PortID, direction, what)
	}
	groups := slices.Clone(ids)
	for i, id := range ids {
		g, _ := src.SecurityGroup(id)
		groups[i] = control.Group{ID: id, Name: g.Name}.String()
	}
	return fmt.Sprintf("no %s rule of %s allows %s", direction, usertext.Plural("group", groups), what)
}

func (r Refusal) stateReason(port string) string {
	switch {
	case r.State&flow.StateInvalid != 0:
		return "it fits no connection that " + port + " has, as when one has timed out or its other direction goes another way"
	case r.State&flow.StateRelated != 0:
		return "it is about a connection that has ended, or that " + port + " has no part in"
	case r.State&flow.StateReply != 0:
		return "it answers a connection that " + port + " has not opened"
	}
	return "port security: " + port + " may not send DHCP answers or neighbour discovery in fragments"
}
