package trunk

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// The names are Neutron's, so that either agent finds the other's ports.
const (
	bridgePrefix = "tbr-"
	// A patch port's name is one of these, then "t-" on the trunk bridge or "i-" on br-int, then idLength
	// characters of its port's id.
	parentPrefix, subportPrefix = "tp", "sp"
	idLength                    = 11
)

var (
	validID   = regexp.MustCompile(`^[0-9A-Za-z_-]{1,64}$`)
	patchName = regexp.MustCompile(`^[ts]p[ti]-`)
)

func isBridge(name string) bool { return strings.HasPrefix(name, bridgePrefix) }

// ends returns the names of both ends of the pair that a name belongs to: near is on the trunk bridge, and far on br-int.
func ends(name string) (near, far string, ok bool) {
	if !patchName.MatchString(name) {
		return "", "", false
	}
	return name[:2] + "t" + name[3:], name[:2] + "i" + name[3:], true
}

// isPatch recognises either end of a pair.
func isPatch(row vswitch.Port) bool { return row.Type == "patch" && patchName.MatchString(row.Name) }

// link is the pair of patch ports that carries one port between a trunk bridge and br-int.
type link struct {
	portID string
	// mac is empty while it is not known.
	mac string
	// vlan is the guest's tag, and 0 for the parent.
	vlan      flow.VLAN
	near, far string
}

func newLink(prefix, portID, mac string, vlan flow.VLAN) link {
	short := portID[:min(len(portID), idLength)]
	return link{portID: portID, mac: mac, vlan: vlan, near: prefix + "t-" + short, far: prefix + "i-" + short}
}

// faults says, by port id, why ports cannot be wired.
type faults map[string]string

// subportLinks returns the links that a trunk's subports need, and why the rest can have none.
func subportLinks(subports []source.Subport) ([]link, faults) {
	var links []link
	refused, holders := faults{}, map[int]string{}
	for _, s := range subports {
		switch vlan := s.SegmentationID; {
		case !validID.MatchString(s.PortID):
			refused[fmt.Sprintf("%.64q", s.PortID)] = "that is not a port's id"
		case s.SegmentationType != "vlan":
			refused[s.PortID] = fmt.Sprintf("segmentation_type is %.20q; add the subport again with vlan", s.SegmentationType)
		case vlan < 1 || vlan >= int(pipeline.DeadVLAN):
			refused[s.PortID] = fmt.Sprintf("segmentation_id is %d; add the subport again with one from 1 to 4094", vlan)
		case holders[vlan] != "":
			refused[s.PortID] = fmt.Sprintf("subport %s has VLAN %d too; add one of them again with another", holders[vlan], vlan)
		default:
			l := newLink(subportPrefix, s.PortID, "", flow.VLAN(vlan))
			if s.MAC != (source.Subport{}).MAC {
				l.mac = s.MAC.String()
			}
			links, holders[vlan] = append(links, l), s.PortID
		}
	}
	return links, refused
}
