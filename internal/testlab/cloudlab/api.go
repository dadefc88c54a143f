package cloudlab

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

// project owns everything in a lab.
const project = "lab"

// APIError is Neutron's refusal of a request.
type APIError struct {
	Method, Path string
	Status       int
	Body         string
}

func (e *APIError) Error() string {
	return fmt.Sprintf("%s %s: status %d: %s", e.Method, e.Path, e.Status, e.Body)
}

// Request calls the API at a path below /v2.0/, for what the typed methods lack
// and for calls that may fail. in and out are JSON bodies; either may be nil.
// It is safe to call from any goroutine.
func (c *Controller) Request(method, path string, in, out any) error {
	var body []byte
	if in != nil {
		var err error
		body, err = json.Marshal(in)
		if err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, "http://"+controllerIP+":9696/v2.0/"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err = io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusBadRequest:
		return &APIError{method, path, response.StatusCode, string(body)}
	case out == nil:
		return nil
	}
	return json.Unmarshal(body, out)
}

// exchange makes a request whose body, if any, and reply are wrapped in key.
func exchange[Out any](c *Controller, method, path, key string, in any) Out {
	c.lab.t.Helper()
	if in != nil {
		in = map[string]any{key: in}
	}
	var reply map[string]json.RawMessage
	c.lab.check(c.Request(method, path, in, &reply))
	var out Out
	c.lab.check(json.Unmarshal(reply[key], &out))
	return out
}

// Create posts a resource of any type, such as a QoS policy, in the lab's
// project, and returns it as Neutron made it. key is the name that wraps the body.
func Create[R any](c *Controller, path, key string, resource R) R {
	c.lab.t.Helper()
	return exchange[R](c, http.MethodPost, path, key, c.owned(resource))
}

// Read gets a resource of any type, or a list of them. key is the name that wraps the reply.
func Read[R any](c *Controller, path, key string) R {
	c.lab.t.Helper()
	return exchange[R](c, http.MethodGet, path, key, nil)
}

// Update puts a change to a resource of any type, and returns the result.
func Update[R any](c *Controller, path, key string, change R) R {
	c.lab.t.Helper()
	return exchange[R](c, http.MethodPut, path, key, change)
}

// Await waits until what [Read] gets satisfies ok.
func Await[R any](c *Controller, path, key, what string, ok func(R) bool) {
	c.lab.t.Helper()
	c.await(2*testlab.Patience, what, func() bool { return ok(Read[R](c, path, key)) })
}

// owned adds the project, which a server without Keystone cannot infer.
func (c *Controller) owned(resource any) map[string]json.RawMessage {
	c.lab.t.Helper()
	text, err := json.Marshal(resource)
	c.lab.check(err)
	fields := map[string]json.RawMessage{"project_id": json.RawMessage(`"` + project + `"`)}
	c.lab.check(json.Unmarshal(text, &fields))
	return fields
}

// Delete removes a resource, as in Delete("ports", id).
func (c *Controller) Delete(collection, id string) {
	c.lab.t.Helper()
	c.lab.check(c.Request(http.MethodDelete, collection+"/"+id, nil, nil))
}

// AddNetwork creates a network, and a subnet for each prefix. A physical
// network has room for only one flat network.
func (c *Controller) AddNetwork(n Network, prefixes ...string) Network {
	c.lab.t.Helper()
	if n.Type == "flat" || n.Type == "vlan" {
		n.Physical = cmp.Or(n.Physical, Physnet1)
	}
	n = Create(c, "networks", "network", n)
	for _, prefix := range prefixes {
		c.CreateSubnet(Subnet{NetworkID: n.ID, CIDR: prefix})
	}
	return n
}

// UpdateNetwork sets the fields of change that are not zero.
func (c *Controller) UpdateNetwork(id string, change Network) Network {
	c.lab.t.Helper()
	return exchange[Network](c, http.MethodPut, "networks/"+id, "network", change)
}

// CreateSubnet creates a subnet.
func (c *Controller) CreateSubnet(s Subnet) Subnet {
	c.lab.t.Helper()
	if s.IPVersion == 0 {
		s.IPVersion = 4
		if strings.Contains(s.CIDR, ":") {
			s.IPVersion = 6
		}
	}
	return Create(c, "subnets", "subnet", s)
}

// CreatePort creates a port; [Host.Boot] also gives it a guest.
func (c *Controller) CreatePort(p Port) Port {
	c.lab.t.Helper()
	return Create(c, "ports", "port", p)
}

// CreatePorts creates many ports in one request.
func (c *Controller) CreatePorts(ports []Port) []Port {
	c.lab.t.Helper()
	var bodies []map[string]json.RawMessage
	for _, p := range ports {
		bodies = append(bodies, c.owned(p))
	}
	return exchange[[]Port](c, http.MethodPost, "ports", "ports", bodies)
}

// Port reads a port.
func (c *Controller) Port(id string) Port {
	c.lab.t.Helper()
	return exchange[Port](c, http.MethodGet, "ports/"+id, "port", nil)
}

// UpdatePort sets the fields of change that are not zero.
func (c *Controller) UpdatePort(id string, change Port) Port {
	c.lab.t.Helper()
	return exchange[Port](c, http.MethodPut, "ports/"+id, "port", change)
}

// UnbindPort takes a port from its host.
func (c *Controller) UnbindPort(id string) Port {
	c.lab.t.Helper()
	return exchange[Port](c, http.MethodPut, "ports/"+id, "port", json.RawMessage(`{"binding:host_id": ""}`))
}

// await asks sparingly, as each question takes from the server the processor time that it needs to get there.
func (c *Controller) await(limit time.Duration, what string, ok func() bool) {
	c.lab.t.Helper()
	var pause time.Duration
	testlab.Within(c.lab.t, limit, what, func() bool {
		time.Sleep(pause)
		pause = 150 * time.Millisecond
		return ok()
	})
}

// AwaitStatus waits until a port is ACTIVE, DOWN or BUILD.
func (c *Controller) AwaitStatus(portID, status string) {
	c.lab.t.Helper()
	c.await(2*testlab.Patience, "port "+portID+" to be "+status, func() bool {
		return c.Port(portID).Status == status
	})
}

// GuestSpec describes a guest with a port's id, MAC and addresses.
func (c *Controller) GuestSpec(p Port) GuestSpec {
	c.lab.t.Helper()
	spec := GuestSpec{PortID: p.ID, MAC: p.MAC}
	for _, fixed := range p.FixedIPs {
		prefix, err := netip.ParsePrefix(exchange[Subnet](c, http.MethodGet, "subnets/"+fixed.SubnetID, "subnet", nil).CIDR)
		c.lab.check(err)
		spec.Addresses = append(spec.Addresses, fmt.Sprintf("%s/%d", fixed.IP, prefix.Bits()))
	}
	return spec
}

// CreateBinding gives a port an inactive binding on the host that it will migrate to.
func (c *Controller) CreateBinding(portID string, h *Host) Binding {
	c.lab.t.Helper()
	return exchange[Binding](c, http.MethodPost, "ports/"+portID+"/bindings", "binding", Binding{Host: h.Name})
}

// ActivateBinding makes the port's binding on a host the active one.
func (c *Controller) ActivateBinding(portID string, h *Host) {
	c.lab.t.Helper()
	c.lab.check(c.Request(http.MethodPut, "ports/"+portID+"/bindings/"+h.Name+"/activate", nil, nil))
}

// DeleteBinding removes the port's binding on a host.
func (c *Controller) DeleteBinding(portID string, h *Host) {
	c.lab.t.Helper()
	c.Delete("ports/"+portID+"/bindings", h.Name)
}

// Bindings lists a port's bindings.
func (c *Controller) Bindings(portID string) []Binding {
	c.lab.t.Helper()
	return exchange[[]Binding](c, http.MethodGet, "ports/"+portID+"/bindings", "bindings", nil)
}

// CreateSecurityGroup creates a group and adds the rules to it.
func (c *Controller) CreateSecurityGroup(g SecurityGroup, rules ...Rule) SecurityGroup {
	c.lab.t.Helper()
	g = Create(c, "security-groups", "security_group", g)
	for _, r := range rules {
		r.GroupID = g.ID
		g.Rules = append(g.Rules, c.CreateRule(r))
	}
	return g
}

// CreateRule adds a rule to a group; Delete("security-group-rules", id) removes it.
func (c *Controller) CreateRule(r Rule) Rule {
	c.lab.t.Helper()
	r.Direction = cmp.Or(r.Direction, "ingress")
	return Create(c, "security-group-rules", "security_group_rule", r)
}

// CreateRules adds rules in one request.
func (c *Controller) CreateRules(rules []Rule) {
	c.lab.t.Helper()
	var all []map[string]json.RawMessage
	for _, r := range rules {
		all = append(all, c.owned(r))
	}
	exchange[[]Rule](c, http.MethodPost, "security-group-rules", "security_group_rules", all)
}

// CreateAddressGroup creates an address group.
func (c *Controller) CreateAddressGroup(prefixes ...string) AddressGroup {
	c.lab.t.Helper()
	return Create(c, "address-groups", "address_group", AddressGroup{Addresses: prefixes})
}

// AddAddresses adds prefixes to an address group.
func (c *Controller) AddAddresses(groupID string, prefixes ...string) {
	c.lab.t.Helper()
	c.lab.check(c.Request(http.MethodPut, "address-groups/"+groupID+"/add_addresses", AddressGroup{Addresses: prefixes}, nil))
}

// RemoveAddresses removes prefixes from an address group.
func (c *Controller) RemoveAddresses(groupID string, prefixes ...string) {
	c.lab.t.Helper()
	c.lab.check(c.Request(http.MethodPut, "address-groups/"+groupID+"/remove_addresses", AddressGroup{Addresses: prefixes}, nil))
}

// Agents lists the agents that have ever reported, those of removed hosts included.
func (c *Controller) Agents() []Agent {
	c.lab.t.Helper()
	return exchange[[]Agent](c, http.MethodGet, "agents", "agents", nil)
}

// AwaitAgent waits until Neutron takes a host's agent to be alive, which a port needs to bind.
func (c *Controller) AwaitAgent(h *Host) Agent {
	c.lab.t.Helper()
	var agents []Agent
	c.await(4*testlab.Patience, "the agent of "+h.Name+" to report", func() bool {
		agents = slices.DeleteFunc(c.Agents(), func(a Agent) bool { return a.Host != h.Name || !a.Alive })
		return len(agents) > 0
	})
	return agents[0]
}
