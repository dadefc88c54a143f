package standalone

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/l2agent/l2agent/extensions/yamlfile"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/sgrule"
	"github.com/l2agent/l2agent/rpc/resource"
)

const formatVersion = 1

var sections = []string{"ports", "networks", "hosts", "security_groups", "address_groups", "subnets", "qos_policies", "logs", "local_ips", "version"}

// content is what one file has added to a model.
type content struct {
	items []item
	cost  cost
}

// item is an entry of one of a file's lists.
type item struct {
	section string
	node    *yaml.Node
	// port is nil in other sections than that of ports.
	port *port
}

// parse reads the files as one description, and checks it whole.
func parse(files []file) (*model, error) {
	return parseEach(files, func(string, content) {})
}

// parseEach is parse for a caller who wants to see each file's content, which is not linked yet.
func parseEach(files []file, see func(path string, c content)) (*model, error) {
	r, m := &reader{}, newModel()
	for _, f := range files {
		if r.stopped() {
			break
		}
		c := m.readFile(r, f)
		if len(r.faults) == 0 {
			see(f.path, c)
		}
	}
	// After a fault, references to what it spoilt would only add noise.
	if len(r.faults) == 0 {
		m.link(r)
	}
	return m, r.err()
}

func (m *model) readFile(r *reader, f file) (c content) {
	before := r.cost()
	lists := 0
	for _, root := range r.documents(f) {
		lists += m.readDocument(r, root, &c)
	}
	if lists == 0 && len(r.faults) == 0 {
		r.fail(place{f.path, 1}, emptyFile)
	}
	c.cost = r.cost().minus(before)
	return c
}

// readDocument adds the document's items to c, and returns the number of lists that it has.
func (m *model) readDocument(r *reader, root *yaml.Node, c *content) (lists int) {
	// The version comes first, since a later one may have any fields.
	for i := 0; root.Kind == yaml.MappingNode && i+1 < len(root.Content); i += 2 {
		if key, value := root.Content[i], r.visit(root.Content[i+1]); strings.EqualFold(key.Value, "version") {
			if v := strings.TrimSpace(value.Value); v != "1" && v != "1.0" {
				r.fail(r.at(key), "version %.32q is not supported: this agent reads version %d; upgrade the agent, or write that version", v, formatVersion)
				return 0
			}
		}
	}
	o := r.object(root, "the file", sections...)
	for _, section := range []struct {
		name string
		read func(*reader, *yaml.Node)
	}{
		{"hosts", m.readHost}, {"networks", m.readNetwork}, {"ports", m.readPort},
		{"security_groups", m.readGroup}, {"address_groups", m.readAddressGroup},
		{"subnets", m.readSubnet}, {"qos_policies", m.readPolicy}, {"logs", m.readLog}, {"local_ips", m.readLocalIP},
	} {
		if o.get(section.name) != nil {
			lists++
			o.each(section.name, func(n *yaml.Node) {
				section.read(r, n)
				read := item{section: section.name, node: n}
				if section.name == "ports" {
					read.port = m.ports[len(m.ports)-1]
				}
				c.items = append(c.items, read)
			})
		}
	}
	return lists
}

func (m *model) readHost(r *reader, n *yaml.Node) {
	o := r.object(n, "a host", "name", "tunnel_ip", "description")
	o.require("name")
	name := hostKey(o.text("name"))
	m.define(r, "host", name, o.where("name"))
	var ip netip.Addr
	if n := o.get("tunnel_ip"); n != nil {
		ip = r.address(n, "tunnel_ip")
		if ip.IsValid() {
			m.define(r, "tunnel_ip", ip.String(), r.at(n))
		}
	}
	m.hosts[name] = ip
}

// hostKey folds a host's name, as DNS does.
func hostKey(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

var maxSegmentID = map[resource.NetworkType]int64{
	resource.Local: 0, resource.Flat: 0, resource.VLAN: 4094,
	resource.VXLAN: 1<<24 - 1, resource.Geneve: 1<<24 - 1, resource.GRE: math.MaxUint32,
}

func (m *model) readNetwork(r *reader, n *yaml.Node) {
	o := r.object(n, "a network", "id", "network_type", "physical_network", "segmentation_id", "mtu",
		"admin_state_up", "port_security_enabled", "qos_policy_id", "name", "description")
	o.require("id", "network_type")
	id := o.text("id")
	m.define(r, "network", id, o.where("id"))
	mtu, _ := o.number("mtu", 68, 65535)
	m.networks[id] = network{
		segment: m.readSegment(o), up: o.on("admin_state_up"), portSecurity: o.on("port_security_enabled"),
		mtu: int(mtu), policy: m.reference(o, "qos_policy_id", "QoS policy"),
	}
}

func (m *model) readSegment(o object) resource.Segment {
	s := resource.Segment{
		Type:            resource.NetworkType(strings.ToLower(strings.TrimSpace(o.text("network_type")))),
		PhysicalNetwork: o.textOrEmpty("physical_network"),
	}
	most, known := maxSegmentID[s.Type]
	if !known {
		if s.Type != "" {
			o.fail(o.where("network_type"), "network_type: %q is not one of local, flat, vlan, vxlan, gre and geneve", s.Type)
		}
		return s
	}
	faults := len(o.faults)
	physical := s.Type == resource.Flat || s.Type == resource.VLAN
	if physical && s.PhysicalNetwork == "" {
		o.fail(o.place, "a %s network needs physical_network, a name from [ovs] bridge_mappings", s.Type)
	} else if !physical && s.PhysicalNetwork != "" {
		o.fail(o.where("physical_network"), "a %s network has no physical_network; remove it", s.Type)
	}
	name := string(s.Type)
	if most > 0 {
		id, set := o.number("segmentation_id", 1, most)
		if !set {
			o.fail(o.place, "a %s network needs segmentation_id", s.Type)
		}
		s.ID = uint32(id)
		name = fmt.Sprintf("%s %d", s.Type, id)
	} else if o.get("segmentation_id") != nil {
		o.fail(o.where("segmentation_id"), "a %s network has no segmentation_id; remove it", s.Type)
	}
	if physical {
		name += " on " + s.PhysicalNetwork
	}
	if s.Type != resource.Local && len(o.faults) == faults {
		m.define(o.reader, "segment", name, o.where("segmentation_id"))
	}
	return s
}

func (m *model) readPort(r *reader, n *yaml.Node) {
	o := r.object(n, "a port", "id", "network_id", "host", "mac_address", "fixed_ips", "security_groups", "allowed_address_pairs",
		"port_security_enabled", "admin_state_up", "device_owner", "device_id", "extra_dhcp_opts", "qos_policy_id", "binding_profile", "project_id",
		"name", "description")
	o.require("id", "network_id", "host", "mac_address")
	p := &port{place: o.place, hostPlace: o.where("host"), host: hostKey(o.text("host")), Port: resource.Port{
		ID: o.text("id"), NetworkID: o.text("network_id"), MAC: o.mac(), AdminStateUp: o.on("admin_state_up"),
		DeviceOwner: o.textOrEmpty("device_owner"), DeviceID: o.textOrEmpty("device_id"), DHCPOptions: readDHCPOptions(o),
	}}
	p.policy = m.reference(o, "qos_policy_id", "QoS policy")
	p.profile = readProfile(o)
	// A name serves only people, so nothing about it is a fault.
	if name := o.fields["name"]; name != nil && !yamlfile.IsNull(name) {
		p.name = name.Value
	}
	p.project = o.textOrEmpty("project_id")
	p.PortSecurity, p.portSecuritySet = o.flag("port_security_enabled")
	m.define(r, "port", p.ID, o.where("id"))
	m.refer("network", p.NetworkID, o.where("network_id"))
	if p.MAC != (resource.MAC{}) {
		m.defineIn(r, p.NetworkID, "mac_address", p.MAC.String(), o.where("mac_address"))
	}

	o.each("fixed_ips", func(n *yaml.Node) {
		var ip resource.FixedIP
		if n.Kind == yaml.MappingNode {
			fixed := r.object(n, "a fixed address", "ip_address", "subnet_id")
			fixed.require("ip_address")
			n = fixed.get("ip_address")
			ip.SubnetID = fixed.textOrEmpty("subnet_id")
			if n == nil {
				return
			}
		}
		ip.Addr = r.address(n, "fixed_ips")
		if ip.Addr.IsValid() {
			m.defineIn(r, p.NetworkID, "address", ip.Addr.String(), r.at(n))
			p.FixedIPs = append(p.FixedIPs, ip)
		}
	})
	o.each("allowed_address_pairs", func(n *yaml.Node) {
		pair := resource.AddressPair{MAC: p.MAC}
		if n.Kind == yaml.MappingNode {
			fields := r.object(n, "an address pair", "ip_address", "mac_address")
			fields.require("ip_address")
			if fields.get("mac_address") != nil {
				pair.MAC = fields.mac()
			}
			n = fields.get("ip_address")
			if n == nil {
				return
			}
		}
		pair.Prefix = r.prefix(n, "allowed_address_pairs")
		p.AllowedAddressPairs = append(p.AllowedAddressPairs, pair)
	})
	p.AllowedAddressPairs = sortedSet(p.AllowedAddressPairs, source.ComparePairs)
	o.each("security_groups", func(n *yaml.Node) {
		id := r.scalar(n, "security_groups")
		m.refer("security group", id, r.at(n))
		p.SecurityGroups = append(p.SecurityGroups, id)
	})
	p.SecurityGroups = sortedSet(p.SecurityGroups, strings.Compare)
	m.ports = append(m.ports, p)
}

func (m *model) readGroup(r *reader, n *yaml.Node) {
	o := r.object(n, "a security group", "id", "rules", "stateful", "name", "description")
	o.require("id")
	group := source.SecurityGroup{ID: o.text("id"), Name: o.text("name"), Stateful: o.on("stateful")}
	m.define(r, "security group", group.ID, o.where("id"))
	o.each("rules", func(n *yaml.Node) { group.Rules = append(group.Rules, m.readRule(r, n, group.ID)) })
	group.Rules = sortedSet(group.Rules, func(a, b source.SecurityGroupRule) int { return strings.Compare(a.ID, b.ID) })
	m.groups[group.ID] = group
}

func (m *model) readRule(r *reader, n *yaml.Node, groupID string) source.SecurityGroupRule {
	faults := len(r.faults)
	o := r.object(n, "a rule", "direction", "ethertype", "protocol", "port_range_min", "port_range_max",
		"remote_ip_prefix", "remote_group_id", "remote_address_group_id", "id", "name", "description")
	o.require("direction")
	bound := func(name string) *int {
		if v, set := o.number(name, 0, math.MaxUint16); set {
			return new(int(v))
		}
		return nil
	}
	raw := sgrule.Raw{
		ID: o.text("id"), Direction: o.text("direction"), Ethertype: o.text("ethertype"), Protocol: o.text("protocol"),
		PortRangeMin: bound("port_range_min"), PortRangeMax: bound("port_range_max"), RemoteIPPrefix: o.text("remote_ip_prefix"),
		RemoteGroupID: o.text("remote_group_id"), RemoteAddressGroupID: o.text("remote_address_group_id"),
	}
	rule, err := sgrule.Normalize(raw)
	if bad, ok := errors.AsType[*sgrule.Error](err); ok && len(r.faults) == faults {
		r.fail(o.where(bad.Field), "%v", bad)
	}
	m.refer("security group", raw.RemoteGroupID, o.where("remote_group_id"))
	m.refer("address group", raw.RemoteAddressGroupID, o.where("remote_address_group_id"))
	if rule.ID == "" {
		rule.ID = derivedID(groupID, rule)
		m.derived.Add(rule.ID)
	} else {
		m.define(r, "rule", rule.ID, o.where("id"))
		m.namedRules = append(m.namedRules, rule.ID)
	}
	return rule
}

// derivedID depends only on a rule's meaning, so that moving or respelling the rule changes no flow.
func derivedID(groupID string, r source.SecurityGroupRule) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %s %t %d %d %d %t %d %t %d %s %q %q", groupID, r.Direction, r.IPv6, r.Protocol, r.PortMin, r.PortMax,
		r.ICMPType.Set, r.ICMPType.Value, r.ICMPCode.Set, r.ICMPCode.Value, r.RemotePrefix.AppendTo(nil), r.RemoteGroupID, r.RemoteAddressGroupID))
	return fmt.Sprintf("rule-%x", sum[:8])
}

func (m *model) readAddressGroup(r *reader, n *yaml.Node) {
	o := r.object(n, "an address group", "id", "addresses", "name", "description")
	o.require("id")
	id := o.text("id")
	m.define(r, "address group", id, o.where("id"))
	var prefixes []netip.Prefix
	o.each("addresses", func(n *yaml.Node) { prefixes = append(prefixes, r.prefix(n, "addresses")) })
	m.addressGroups[id] = sortedSet(prefixes, netip.Prefix.Compare)
}

func (o object) mac() resource.MAC {
	text := strings.TrimSpace(o.text("mac_address"))
	if text == "" {
		return resource.MAC{}
	}
	mac, err := resource.ParseMAC(text)
	if err != nil {
		o.fail(o.where("mac_address"), "mac_address: %v", err)
	} else if mac[0]&1 != 0 || mac == (resource.MAC{}) {
		o.fail(o.where("mac_address"), "mac_address: %s is zero or multicast; give a unicast address like fa:16:3e:00:00:01", mac)
	}
	return mac
}

func (r *reader) address(n *yaml.Node, name string) netip.Addr {
	text := strings.TrimSpace(r.scalar(n, name))
	addr, err := netip.ParseAddr(text)
	if text != "" && (err != nil || addr.Zone() != "" || addr.Is4In6() || addr.IsUnspecified() || addr.IsMulticast()) {
		r.fail(r.at(n), "%s: %q is not a host's IP address; write it like 192.0.2.1, without a prefix length", name, text)
		return netip.Addr{}
	}
	return addr
}

func (r *reader) prefix(n *yaml.Node, name string) netip.Prefix {
	text := r.scalar(n, name)
	prefix, err := sgrule.ParsePrefix(text)
	if text != "" && err != nil {
		r.fail(r.at(n), "%s: %v", name, err)
	}
	return prefix
}

func sortedSet[T any](items []T, compare func(a, b T) int) []T {
	slices.SortFunc(items, compare)
	return slices.Clip(slices.CompactFunc(items, func(a, b T) bool { return compare(a, b) == 0 }))
}
