package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
	"github.com/l2agent/l2agent/rpc"
)

// named stands for an object of an extension's own. A QoS policy serves, as the lab's server has that plugin.
type named struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

var ownType = rpc.ObjectType{Name: "QosPolicy", Versions: []string{"1.8", "1.9", "1.10", "1.11"}}

// names follows the policies as an extension would.
type names struct {
	mu    sync.Mutex
	byID  map[string]string
	syncs int
}

func (n *names) watch(ctx context.Context, bus rpc.Bus) error {
	return rpc.Watch(ctx, bus, rpc.Watcher[named]{
		Type: ownType,
		OnPush: func(_ context.Context, event rpc.Event, objects []named) error {
			n.mu.Lock()
			defer n.mu.Unlock()
			for _, o := range objects {
				n.byID[o.ID] = o.Name
				if event == rpc.Deleted {
					delete(n.byID, o.ID)
				}
			}
			return nil
		},
		Sync: func(ctx context.Context) error {
			all, err := rpc.BulkPull[named](ctx, bus, ownType, nil)
			if err != nil {
				return err
			}
			n.mu.Lock()
			defer n.mu.Unlock()
			n.syncs++
			n.byID = map[string]string{}
			for _, o := range all {
				n.byID[o.ID] = o.Name
			}
			return nil
		},
	})
}

func (n *names) has(id, name string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.syncs >= len(ownType.Versions) && n.byID[id] == name
}

func TestServerObjectsOfAnExtension(t *testing.T) {
	ctl := cloud.Get(t).Controller
	d := drive(t, ctl, "")
	policy := cloudlab.Create(ctl, "qos/policies", "policy", fields{"name": "first"})["id"].(string)
	rename := func(name string) {
		must(0, ctl.Request("PUT", "qos/policies/"+policy, fields{"policy": fields{"name": name}}, nil))
	}

	seen := &names{byID: map[string]string{}}
	ctx, cancel := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { must(0, seen.watch(ctx, d.Bus())) })
	d.await("the first sync", func() bool { return seen.has(policy, "first") })
	rename("pushed")
	d.await("the push", func() bool { return seen.has(policy, "pushed") })
	equal(t, must(rpc.Pull[named](ctx, d.Bus(), ownType, policy)), named{ID: policy, Name: "pushed"})

	// No push tells of this, as of one that a broker has lost.
	ctl.SQL("UPDATE qos_policies SET name = 'missed' WHERE id = '" + policy + "'")
	d.setCut(false)
	d.await("the sync after the reconnection", func() bool { return seen.has(policy, "missed") })

	ctl.Delete("qos/policies", policy)
	d.await("the deletion", func() bool { return seen.has(policy, "") })
	if _, err := rpc.Pull[named](ctx, d.Bus(), ownType, policy); !errors.Is(err, rpc.ErrNotFound) {
		t.Errorf("pulling what has been deleted: %v", err)
	}
}

func TestServerErrorsAreTyped(t *testing.T) {
	d := drive(t, cloud.Get(t).Controller, "")
	_, err := d.Bus().Call(t.Context(), rpc.Target{Topic: pluginTopic}, "no_such_method", nil)
	remote, ok := errors.AsType[*rpc.RemoteError](err)
	if !ok || !slices.Contains([]string{"NoSuchMethod", "UnsupportedVersion"}, remote.Class) {
		t.Errorf("calling a method that the server lacks: %#v", err)
	}
	if err := d.Bus().Cast(t.Context(), rpc.Target{Topic: "nobody", Mandatory: true}, "m", nil); !errors.Is(err, rpc.ErrNoListener) {
		t.Errorf("casting to nobody: %v", err)
	}
}

func TestServerKeepsAnExtensionsEntries(t *testing.T) {
	d := drive(t, cloud.Get(t).Controller, "")
	listed := func() string {
		var configurations struct{ Rack string }
		must(0, json.Unmarshal(d.listed().Configurations, &configurations))
		return configurations.Rack
	}
	must(0, d.Bus().SetReported("rack", json.RawMessage(`"r7"`)))
	d.await("the entry", func() bool { return listed() == "r7" })
	for key, value := range map[string]string{"tunnel_types": "[]", "large": `"` + strings.Repeat("x", 2048) + `"`, "torn": "{", "": "1"} {
		if d.Bus().SetReported(key, json.RawMessage(value)) == nil {
			t.Errorf("the entry %q was taken", key)
		}
	}
	must(0, d.Bus().SetReported("rack", nil))
	d.await("the entry to go", func() bool { return listed() == "" })
}

func TestServerBindingProfile(t *testing.T) {
	ctl := cloud.Get(t).Controller
	d := drive(t, ctl, "extensions = profiles")
	p := d.plug(d.create(ctl.AddNetwork(cloudlab.Network{Type: "vxlan"}), cloudlab.Port{}))
	for _, rack := range []string{"r7", "r8"} {
		must(0, ctl.Request("PUT", "ports/"+p.ID, fields{"port": fields{"binding:profile": fields{"rack": rack}}}, nil))
		d.await("the profile with "+rack, func() bool {
			var profile struct{ Rack string }
			must(0, d.Port(p.ID).Related.Profile.Decode(&profile))
			return profile.Rack == rack
		})
	}
}
