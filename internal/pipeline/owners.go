package pipeline

import "slices"

// IsCoreOwner reports whether the named owner is a part of the agent, as opposed to an extension.
func IsCoreOwner(name string) bool {
	return slices.Contains([]string{ForwardingOwner, FirewallOwner, DVROwner, TrunkOwner}, name)
}
