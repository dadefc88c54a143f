package neutron

import (
	stdcmp "cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func equal[T any](t failer, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func loadConfig(t testing.TB, text string) *config.Config {
	file := filepath.Join(t.TempDir(), "agent.conf")
	must(0, os.WriteFile(file, []byte("[securitygroup]\nfirewall_driver = noop\n"+text), 0o600))
	return must(config.Load([]string{"--config-file", file, "--config-dir", t.TempDir()}, nil))
}

// fields is JSON in the making.
type fields map[string]any

// primitive wraps fields as oslo.versionedobjects does.
func primitive(name, version string, data fields) json.RawMessage {
	return must(json.Marshal(fields{
		"versioned_object.name": name, "versioned_object.namespace": "versionedobjects",
		"versioned_object.version": version, "versioned_object.data": data,
	}))
}

// The models below make objects with the fields and versions that Neutron's master branch defines.

type modelBinding struct {
	host, status, vifType, migratingTo string
	// vlan is that of the host's segment, or 0 for VXLAN.
	vlan int
}

func boundTo(host string) []modelBinding {
	return []modelBinding{{host: host, status: "ACTIVE", vifType: "ovs"}}
}

type modelPort struct {
	id, network, owner, status string
	revision, number           int
	disabled                   bool
	groups                     []string
	bindings                   []modelBinding
	// version is 1.11 if empty.
	version, txSteering string
	// pairMAC is that of its allowed address pair, if it has one.
	pairMAC string
}

func (p modelPort) mac() string {
	return fmt.Sprintf("fa:16:3e:00:%02x:%02x", p.number>>8&255, p.number&255)
}
func (p modelPort) ip() string { return fmt.Sprintf("2001:db8::%x", p.number) }

func segmentObject(id string, vlan int) json.RawMessage {
	data := fields{"id": id, "network_id": "net", "name": nil, "network_type": "vxlan", "segmentation_id": 7,
		"physical_network": nil, "is_dynamic": false, "segment_index": 0, "hosts": []string{}}
	if vlan != 0 {
		maps.Copy(data, fields{"network_type": "vlan", "physical_network": "physnet1", "segmentation_id": vlan})
	}
	return primitive("NetworkSegment", "1.0", data)
}

func (p modelPort) object() json.RawMessage {
	var bindings, levels []json.RawMessage
	for _, b := range p.bindings {
		profile := "{}"
		if b.migratingTo != "" {
			profile = fmt.Sprintf(`{"migrating_to": %q}`, b.migratingTo)
		}
		bindings = append(bindings, primitive("PortBinding", "1.0", fields{"port_id": p.id, "host": b.host, "status": b.status,
			"vif_type": b.vifType, "vnic_type": "normal", "profile": profile, "vif_details": `{"connectivity": "l2"}`}))
		if driver := map[string]string{"ovs": "openvswitch", "hw_veb": "sriovnicswitch"}[b.vifType]; driver != "" {
			levels = append(levels, primitive("PortBindingLevel", "1.1", fields{"port_id": p.id, "host": b.host, "level": 0,
				"driver": driver, "segment_id": "segment", "segment": segmentObject("segment", b.vlan)}))
		}
	}
	pairs := []json.RawMessage{}
	if p.pairMAC != "" {
		pairs = append(pairs, primitive("AllowedAddressPair", "1.0", fields{"port_id": p.id, "mac_address": p.pairMAC, "ip_address": "203.0.113.200"}))
	}
	var hints json.RawMessage
	if p.txSteering != "" {
		hints = primitive("PortHints", "1.0", fields{"port_id": p.id,
			"hints": fmt.Sprintf(`{"openvswitch": {"other_config": {"tx-steering": %q}}}`, p.txSteering)})
	}
	return primitive("Port", stdcmp.Or(p.version, "1.11"), fields{
		"id": p.id, "revision_number": p.revision, "project_id": "p", "name": "", "description": "", "network_id": p.network,
		"mac_address": p.mac(), "admin_state_up": !p.disabled, "device_id": "vm", "device_owner": p.owner, "status": p.status,
		"allowed_address_pairs": pairs, "bindings": bindings, "binding_levels": levels, "distributed_bindings": []string{},
		"data_plane_status": nil, "dhcp_options": []string{}, "dns": nil, "security_group_ids": p.groups,
		"fixed_ips":     []json.RawMessage{primitive("IPAllocation", "1.0", fields{"port_id": p.id, "subnet_id": "subnet", "network_id": p.network, "ip_address": p.ip()})},
		"security":      primitive("PortSecurity", "1.0", fields{"id": p.id, "port_security_enabled": true}),
		"hints":         hints,
		"qos_policy_id": nil, "qos_network_policy_id": nil, "numa_affinity_policy": nil, "device_profile": nil,
		"hardware_offload_type": nil, "trusted": nil, "pvlan_type": nil, "pvlan_community": nil,
		"created_at": "2026-01-01T00:00:00Z", "updated_at": "2026-01-01T00:00:00Z",
	})
}

func networkObject(vlan int) json.RawMessage {
	return primitive("Network", "1.3", fields{"id": "net", "revision_number": 2, "project_id": "p", "name": "", "status": "ACTIVE",
		"admin_state_up": true, "vlan_transparent": nil, "qinq": nil, "pvlan": false, "mtu": 1500, "shared": false,
		"availability_zone_hints": []string{}, "security": nil, "dns_domain": nil, "qos_policy_id": nil,
		"segments": []json.RawMessage{segmentObject("segment", vlan)}})
}

type modelRule struct{ id, group, protocol, remoteGroup, addressGroup string }

func (r modelRule) object() json.RawMessage { return r.objectIn("1.3") }

func (r modelRule) objectIn(version string) json.RawMessage {
	data := fields{"id": r.id, "revision_number": 0, "project_id": "p", "security_group_id": r.group, "direction": "ingress",
		"ethertype": "IPv6", "port_range_min": nil, "port_range_max": nil, "remote_ip_prefix": nil, "normalized_cidr": nil,
		"belongs_to_default_sg": false}
	for key, value := range map[string]string{"protocol": r.protocol, "remote_group_id": r.remoteGroup, "remote_address_group_id": r.addressGroup} {
		if value != "" {
			data[key] = value
		}
	}
	return primitive("SecurityGroupRule", version, data)
}

type modelGroup struct {
	id       string
	revision int
	rules    []modelRule
	// version and ruleVersion are master's unless both are set.
	version, ruleVersion string
}

func (g modelGroup) object() json.RawMessage {
	if g.version == "" {
		g.version, g.ruleVersion = "1.6", "1.3"
	}
	var rules []json.RawMessage
	for _, r := range g.rules {
		rules = append(rules, r.objectIn(g.ruleVersion))
	}
	return primitive("SecurityGroup", g.version, fields{"id": g.id, "revision_number": g.revision, "name": g.id, "project_id": "p",
		"shared": false, "stateful": true, "is_default": false, "rules": rules})
}

type modelAddressGroup struct {
	id        string
	revision  int
	addresses []string
}

func (g modelAddressGroup) object() json.RawMessage {
	var addresses []json.RawMessage
	for _, a := range g.addresses {
		addresses = append(addresses, primitive("AddressAssociation", "1.0", fields{"address": a, "address_group_id": g.id}))
	}
	return primitive("AddressGroup", "1.2", fields{"id": g.id, "revision_number": g.revision, "name": "", "project_id": "p", "shared": false, "addresses": addresses})
}

// model is a server's database, for the orders of events and the faults that a real server cannot be made to show.
type model struct {
	ports         map[string]modelPort
	groups        map[string]modelGroup
	addressGroups map[string]modelAddressGroup
	related       relatedModel
}

func newModel() *model {
	return &model{ports: map[string]modelPort{}, groups: map[string]modelGroup{}, addressGroups: map[string]modelAddressGroup{}, related: relatedModel{}}
}

func (m *model) pull(args pullArgs) []json.RawMessage {
	if !slices.Contains([]string{"Port", "SecurityGroup", "AddressGroup"}, args.Type) {
		return m.related.pull(args)
	}
	objects, f := []json.RawMessage{}, args.Filter
	if len(f.IDs)+len(f.Groups)+len(f.MACs)+len(f.Hosts) == 0 {
		panic("a pull of the whole cloud")
	}
	for _, id := range slices.Sorted(maps.Keys(m.ports)) {
		p := m.ports[id]
		if args.Type == "Port" && (slices.Contains(f.IDs, id) || slices.Contains(f.MACs, p.mac()) ||
			slices.Contains(f.Statuses, p.status) && slices.ContainsFunc(p.bindings, func(b modelBinding) bool { return slices.Contains(f.Hosts, b.host) }) ||
			slices.ContainsFunc(p.groups, func(g string) bool { return slices.Contains(f.Groups, g) })) {
			objects = append(objects, p.object())
		}
	}
	for _, id := range f.IDs {
		if g, ok := m.groups[id]; ok {
			objects = append(objects, g.object())
		}
		if g, ok := m.addressGroups[id]; ok {
			objects = append(objects, g.object())
		}
	}
	return objects
}
