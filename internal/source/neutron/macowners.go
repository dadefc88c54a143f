package neutron

import (
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// macOwner says which port, if any, is in use with a MAC address that a local port has in an allowed address pair.
type macOwner struct {
	loaded bool
	port   string
}

// macKey names a MAC address on a network.
func macKey(network string, mac resource.MAC) string { return network + " " + mac.String() }

func macFilter(ids []string) (f filter) {
	for _, id := range ids {
		network, mac, _ := strings.Cut(id, " ")
		f.Networks = append(f.Networks, network)
		f.MACs = append(f.MACs, mac)
	}
	return f
}

// linkMACOwners starts to track the owners that local ports need, and lets go of the rest.
func (c *cache) linkMACOwners() {
	if !c.pairsChanged {
		return
	}
	c.pairsChanged = false
	wanted := set.Of[string]()
	for _, p := range c.local {
		for _, mac := range p.pairMACs() {
			wanted.Add(macKey(p.NetworkID, mac))
		}
	}
	track(c, needMACOwner, c.macOwners, wanted, func(string) *macOwner { return &macOwner{} })
}

// pairMACs takes a port that is nil, or has no placement, for one without pairs.
func (p *port) pairMACs() []resource.MAC {
	if p == nil || p.placement == nil {
		return nil
	}
	return source.PairMACs(p.Port)
}

// takenMACs returns those of a port's pairs that are another port's, or may be while known is false.
func (c *cache) takenMACs(p *port) (taken []resource.MAC, known bool) {
	known = true
	for _, mac := range p.pairMACs() {
		owner := c.macOwners[macKey(p.NetworkID, mac)]
		known = known && owner.loaded
		if !owner.loaded || owner.port != "" {
			taken = append(taken, mac)
		}
	}
	return taken, known
}

// recheckMACOwners asks again about the addresses that a pushed port has had, or has now. p is nil if it was deleted.
func (c *cache) recheckMACOwners(portID string, p *port) {
	var ownID string
	if p != nil && p.inUse {
		ownID = macKey(p.NetworkID, p.MAC)
	}
	for id, owner := range c.macOwners {
		has := id == ownID
		if has != (owner.port == portID) || has && c.needs.open[needKey{needMACOwner, id}] != nil {
			c.needs.add(needMACOwner, id, true)
		}
	}
}

func (c *cache) applyMACOwners(p *pull, ports []decoded[*port]) {
	owners := map[string]string{}
	for _, d := range ports {
		if d.err == nil && d.value.inUse {
			owners[macKey(d.value.NetworkID, d.value.MAC)] = d.ID
		}
	}
	for _, id := range p.ids {
		if c.macOwners[id] != nil && !c.needs.openedSince(needMACOwner, id, p.began) {
			c.setMACOwner(id, owners[id])
			c.needs.met(needMACOwner, id, p.began)
		}
	}
}

func (c *cache) setMACOwner(id, portID string) {
	*c.macOwners[id] = macOwner{loaded: true, port: portID}
	for local, p := range c.local {
		if slices.ContainsFunc(p.pairMACs(), func(mac resource.MAC) bool { return macKey(p.NetworkID, mac) == id }) {
			c.dirtyPorts.Add(local)
		}
	}
}
