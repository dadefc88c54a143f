package firewall

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

func TestMembersFollowTheirList(t *testing.T) {
	var crowd []resource.AddressPair
	for n := range maxMembers + 2 {
		crowd = append(crowd, pair(macOf(n), netip.AddrFrom4([4]byte{192, byte(n >> 16), byte(n >> 8), byte(n)})))
	}
	twin := resource.AddressPair{MAC: macOf(9), Prefix: crowd[0].Prefix}
	c := newCloud()
	d := New(Options{}, c)
	r := source.SecurityGroupRule{RemoteGroupID: "crowd"}
	key, _ := remoteOf(r)
	d.countRule(r, 1)
	installed := set.Of[cookie.Scope]()
	for _, step := range []struct {
		what             string
		list             []resource.AddressPair
		members, updates int
	}{
		{"two items with one address", []resource.AddressPair{crowd[0], twin, crowd[1]}, 2, 3},
		{"one of them goes", []resource.AddressPair{twin, crowd[1]}, 2, 0},
		{"it gives way to the other", crowd[:2], 2, 0},
		{"too many", crowd[1:], 0, 2},
		{"still too many", crowd, 0, 0},
		{"few again", crowd[1:4], 3, 3},
		{"out of order", slices.Concat(crowd[4:5], crowd[2:3], crowd[1:2]), 3, 2},
	} {
		c.members["crowd"] = step.list
		d.dirtyRemotes.Add(key)
		updates := d.Shared()
		for _, u := range updates {
			delete(installed, u.Scope)
			if len(u.Flows) > 0 && u.Scope != key.head() {
				installed.Add(u.Scope)
			}
		}
		if len(installed) != step.members || len(updates) != step.updates {
			t.Errorf("%s: %d members after %d updates, want %d after %d", step.what, len(installed), len(updates), step.members, step.updates)
		}
	}
}
