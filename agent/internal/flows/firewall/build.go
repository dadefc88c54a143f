package firewall

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
)

func to(t flow.Table) flow.Action { return flow.Resubmit{Table: t} }

func entry(t flow.Table, priority uint16, m flow.Match, actions ...flow.Action) flow.Flow {
	return flow.Flow{Table: t, Priority: priority, Match: m, Actions: actions}
}

func match(conditions ...flow.Condition) flow.Match { return conditions }

func with(m flow.Match, more ...flow.Condition) flow.Match { return slices.Concat(m, more) }

func family(ipv6 bool) flow.Condition {
	if ipv6 {
		return flow.IPv6()
	}
	return flow.IPv4()
}
