// Package bundled lists the extensions that come with l2agent.
package bundled

import (
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/dhcp"
	"github.com/l2agent/l2agent/extensions/dnsforwarder"
	"github.com/l2agent/l2agent/extensions/fdb"
	"github.com/l2agent/l2agent/extensions/localip"
	"github.com/l2agent/l2agent/extensions/log"
	"github.com/l2agent/l2agent/extensions/metadatapath"
	"github.com/l2agent/l2agent/extensions/qos"
	"github.com/l2agent/l2agent/extensions/staticflows"
)

// Definitions returns the bundled extensions, to be handed to agent.Main with any others.
// Which of them run, and in what order, is up to [agent] extensions.
func Definitions() []extensions.Definition {
	return []extensions.Definition{
		dhcp.New,
		log.New,
		qos.New,
		staticflows.New,
		localip.New,
		fdb.New,
		dnsforwarder.New,
		metadatapath.New,
	}
}
