package cookie_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// These values are on switches in the field. If one changes, a restart rewrites every flow.
func TestLayoutIsStable(t *testing.T) {
	for want, scope := range map[flow.Cookie]cookie.Scope{
		0x4c32_0003_0000_0000: {},
		0x4c32_0003_140c_2922: {Kind: cookie.Port, ID: "a"}, // FNV-1a of "a" is 0xe40c292c.
		0x4c32_0003_240c_2922: {Kind: cookie.Network, ID: "a", Part: "vlan physnet1 7"},
		0x4c32_0003_340c_2922: {Kind: cookie.Named, ID: "a"},
		0x4c32_0003_440c_2922: {Kind: cookie.SecurityGroup, ID: "a"},
	} {
		got := cookie.For(3, scope)
		if owner, ours := cookie.OwnerOf(got); got != want || owner != 3 || !ours {
			t.Errorf("%+v: cookie %#x of owner %d, want %#x", scope, got, owner, want)
		}
		learned := cookie.Learned(got)
		if learned != want|0x8000_0000 || cookie.IsLearned(got) || !cookie.IsLearned(learned) || cookie.TagOf(learned) != scope.Tag() {
			t.Errorf("%+v: learned cookie %#x", scope, learned)
		}
	}
	if _, ours := cookie.OwnerOf(0xffff_0003_8000_0000); ours || cookie.IsLearned(0xffff_0003_8000_0000) {
		t.Error("a foreign cookie passes for ours")
	}
}

func TestRecords(t *testing.T) {
	r := cookie.Records{}
	for _, ids := range []map[string]string{
		{"l2agent-format": "1", "l2agent-owner-1": "forwarding", "l2agent-owner-3": "qos", "l2agent-owner-x": "junk", "7": "other"},
		{"l2agent-owner-3": "clash", "l2agent-owner-9": "qos", "l2agent-owner-4": "log"},
	} {
		if err := r.Read(ids); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]cookie.Owner{"qos": 3, "new": 2} {
		if got, err := r.Allocate(name); got != want || err != nil {
			t.Errorf("%s has number %d, %v; want %d", name, got, err, want)
		}
	}
	want := map[string]string{
		"l2agent-format": "1", "l2agent-owner-1": "forwarding", "l2agent-owner-2": "new", "l2agent-owner-3": "qos", "l2agent-owner-4": "log",
	}
	if diff := cmp.Diff(want, r.ExternalIDs()); diff != "" {
		t.Error(diff)
	}
	if err := r.Read(map[string]string{"l2agent-format": "2"}); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("a later format gave %v", err)
	}
}

func TestAllot(t *testing.T) {
	pool := cookie.Pool{Kind: "table", Numbers: []int{1, 2, 3}}
	recorded := map[string]string{"l2agent-table-1": "gone/0", "l2agent-table-3": "b/0"}
	updates := map[string]string{}
	got, err := pool.Allocate(recorded, []string{"a/0", "b/0", "c/0"}, updates)
	if diff := cmp.Diff(map[string]int{"a/0": 2, "b/0": 3, "c/0": 1}, got); diff != "" || err != nil || updates["l2agent-table-1"] != "c/0" {
		t.Errorf("%v, %v\n%s", err, updates, diff)
	}
	if _, err := pool.Allocate(nil, []string{"a", "b", "c", "d"}, updates); err == nil {
		t.Error("four names got three numbers")
	}
	if id, ok := cookie.ObjectID(3, 5); id != 0xc0300005 || !ok {
		t.Errorf("object id %#x", id)
	}
}
