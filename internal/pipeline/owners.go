package pipeline

import (
	"slices"
	"strings"
)

// IsCoreOwner reports whether the named owner is a part of the agent, as opposed to an extension.
func IsCoreOwner(name string) bool {
	return slices.Contains([]string{ForwardingOwner, FirewallOwner, DVROwner, TrunkOwner}, name)
}

// IsReservedName reports whether a name is closed to extensions: it is a core owner's, the word for flows that are
// not ours, or has the prefix that is kept for later core owners.
func IsReservedName(name string) bool {
	return IsCoreOwner(name) || name == "foreign" || strings.HasPrefix(name, "l2agent_")
}
