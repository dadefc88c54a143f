package cloudlab

import (
	"net/http"

	"github.com/l2agent/l2agent/internal/testlab"
)

// Trunk is a Neutron trunk. Make it before its parent port is bound.
type Trunk struct {
	ID       string    `json:"id,omitzero"`
	ParentID string    `json:"port_id,omitzero"`
	Subports []Subport `json:"sub_ports,omitzero"`
	// Status cannot be set.
	Status string `json:"status,omitzero"`
}

// Subport is a port's place in a trunk.
type Subport struct {
	PortID string `json:"port_id"`
	Type   string `json:"segmentation_type,omitzero"`
	VLAN   int    `json:"segmentation_id,omitzero"`
}

// Bridge returns the name of the bridge that os-vif makes for the trunk's guest.
func (t Trunk) Bridge() string { return "tbr-" + t.ID[:10] }

// CreateTrunk creates a trunk.
func (c *Controller) CreateTrunk(t Trunk) Trunk {
	c.lab.t.Helper()
	return Create(c, "trunks", "trunk", t)
}

// AddSubports adds subports to a trunk.
func (c *Controller) AddSubports(trunkID string, subports ...Subport) {
	c.lab.t.Helper()
	c.lab.check(c.Request(http.MethodPut, "trunks/"+trunkID+"/add_subports", Trunk{Subports: subports}, nil))
}

// RemoveSubports removes subports from a trunk.
func (c *Controller) RemoveSubports(trunkID string, subports ...Subport) {
	c.lab.t.Helper()
	c.lab.check(c.Request(http.MethodPut, "trunks/"+trunkID+"/remove_subports", Trunk{Subports: subports}, nil))
}

// AwaitTrunk waits until a trunk is ACTIVE, DEGRADED, ERROR, BUILD or DOWN.
func (c *Controller) AwaitTrunk(trunkID, status string) {
	c.lab.t.Helper()
	testlab.Within(c.lab.t, 2*testlab.Patience, "trunk "+trunkID+" to be "+status, func() bool {
		return exchange[Trunk](c, http.MethodGet, "trunks/"+trunkID, "trunk", nil).Status == status
	})
}

// BootTrunk binds a trunk's parent to the host, and makes its guest. [Guest.Plug] then makes the trunk's bridge.
func (h *Host) BootTrunk(t Trunk) *Guest {
	h.lab.t.Helper()
	c := h.lab.Controller
	c.AwaitAgent(h)
	spec := c.GuestSpec(c.UpdatePort(t.ParentID, Port{Host: h.Name, DeviceOwner: "compute:nova", DeviceID: "guest"}))
	spec.Bridge = t.Bridge()
	return h.NewGuest(spec)
}
