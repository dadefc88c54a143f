package extensions

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/pipeline/access"
)

// SetBypassesFilters replaces [Needs.BypassesFilters], for an extension that learns only as it runs whether it does,
// as from a file. It holds for later edits, and removes no flow.
func (a *API) SetBypassesFilters(declared bool) { a.host().SetBypassesFilters(declared) }

// CheckFlow judges a flow for the named bridge as the agent would for an extension with no [Needs]. It lets one that
// takes flows from the operator check each by itself, and in [ConfigChecker]. The error matches
// bridge.ErrForeignTable or, if a declaration would mend it, bridge.ErrBypassesFilters.
func (h Host) CheckFlow(bridge string, f flow.Flow) error {
	role := pipeline.Physical
	switch bridge {
	case h.IntegrationBridge:
		role = pipeline.Integration
	case h.TunnelBridge:
		role = pipeline.Tunnel
	}
	rules := access.For(role, nil, nil)
	if err := rules.CheckTables(f); err != nil {
		return err
	}
	return rules.CheckBypass(f)
}
