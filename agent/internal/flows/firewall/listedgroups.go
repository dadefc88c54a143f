package firewall

import (
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/antispoof"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// ListedGroups is the driver of a standalone host that names none. A port that lists security groups has the
// firewall, and any other has the checks of noop.
type ListedGroups struct{ Driver }

// Base returns the base flows of both drivers, which use different tables.
func (d ListedGroups) Base() []flow.Flow { return slices.Concat(d.Driver.Base(), antispoof.Base()) }

// SetPort takes a port without groups through the firewall too, unfiltered, so that what it sends meets the
// receiver's groups. The checks of noop replace the firewall's entry flow, and lead to the same table.
func (d ListedGroups) SetPort(p pipeline.Port) []flow.Flow {
	if len(p.SecurityGroups) > 0 {
		return d.Driver.SetPort(p)
	}
	unfiltered := p
	unfiltered.PortSecurity = false
	flows := d.Driver.SetPort(unfiltered)
	flows = slices.DeleteFunc(flows, func(f flow.Flow) bool { return f.Table == pipeline.Entry })
	return append(flows, antispoof.Flows(p)...)
}

// Filters is true only for a port that lists groups.
func (d ListedGroups) Filters(p pipeline.Port) bool {
	return len(p.SecurityGroups) > 0 && d.Driver.Filters(p)
}
