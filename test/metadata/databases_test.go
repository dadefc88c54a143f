package metadata_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/ovntest"
	"github.com/l2agent/l2agent/test/internal/ovnrig"
)

// pythonID is what the Python agent registers as on a chassis named hv1.
const pythonID = "a7dc6e11-ec68-5dbe-8524-f0ebe596d985"

func (w *world) awaitKey(table, key, want string) {
	w.t.Helper()
	w.eventually(key+" to be "+want, func() bool {
		return strings.Trim(w.OVN.Sbctl("--if-exists", "get", table, "hv1", `external_ids:"neutron:`+key+`"`), `"`) == want
	})
}

// O3
func TestTheSouthboundClusterChangesAndGoesSilent(t *testing.T) {
	w := newWorld(t, ovntest.Options{SB: ovntest.DatabaseOptions{Clustered: true}})
	w.nova.Start()
	w.launch("[ovn]\novsdb_probe_interval = 1000\novsdb_connection_timeout = 3\n[metadata]\nstale_limit = 2")
	kept, goes, comes := w.AddNetwork(1, subnet4), w.AddNetwork(2, subnet4), w.AddNetwork(3, subnet4)
	a, b := w.Boot(kept, "a", "203.0.113.5/24"), w.Boot(goes, "b", "203.0.113.5/24")
	w.served(a, "a")
	w.served(b, "b")
	before := w.fingerprint(kept)

	// The agent sleeps through the changes, and through the end of its server, which may be the leader.
	var endpoint string
	w.eventually("a connection", func() bool { endpoint = w.status().Databases[1].Endpoint; return endpoint != "" })
	w.agent.Freeze()
	for _, m := range w.OVN.SB.Members {
		if m.Endpoint == endpoint {
			m.Kill()
			m.Start()
		}
	}
	w.OVN.SB.MoveLeader()
	w.OVN.Nbctl("lsp-del", b.PortID, "--", "set", "Logical_Switch_Port", a.PortID, ovnrig.Key("device_id", "a2"), ovnrig.Key("project_id", "project-of-a2"))
	c := w.Boot(comes, "c", "203.0.113.5/24")
	w.OVN.Sbctl("wait-until", "Port_Binding", c.PortID, "chassis!=[]")
	w.agent.Thaw()
	w.served(c, "c")
	w.served(a, "a2")
	w.awaitNamespaces(kept, comes)

	// Cut off for too long, it no longer vouches for anybody.
	for _, m := range w.OVN.SB.Members {
		m.Freeze()
	}
	w.await(a, "", v4, "503 this host is cut off")
	for _, m := range w.OVN.SB.Members {
		m.Thaw()
	}
	w.served(a, "a2")
	if after := w.fingerprint(kept); after != before {
		t.Errorf("the namespace was rebuilt: %q, then %q", before, after)
	}
}

// O4
func TestRegistrationAndHeartbeat(t *testing.T) {
	const private = "Chassis_Private"
	w := newWorld(t, ovntest.Options{})
	w.nova.Start()
	w.OVN.Sbctl("set", private, "hv1", `external_ids:"neutron:ovn-neutron-agent-id"=x`, `external_ids:"neutron:ovn-metadata-id"=older`)
	w.launch("agent_down_time = 1")
	w.awaitKey(private, "ovn-metadata-sb-cfg", "0")
	w.awaitKey(private, "ovn-neutron-agent-id", "")
	w.awaitKey(private, "ovn-metadata-id", "older")
	n := w.AddNetwork(1, subnet4)
	a := w.Boot(n, "a", "203.0.113.5/24")
	w.served(a, "a")
	before := w.fingerprint(n)
	for _, count := range []string{"1", "2"} {
		w.OVN.Nbctl("--wait=sb", "sync")
		w.awaitKey(private, "ovn-metadata-sb-cfg", count)
	}

	// The rows are deleted and made anew; then they are missing when the agent starts.
	w.OVN.Sbctl("chassis-del", "hv1")
	w.awaitKey(private, "ovn-metadata-id", pythonID)
	w.served(a, "a")
	w.agent.Stop()
	w.Chassis.Leave()
	w.agent.Launch()
	w.awaitProblem("hv1 is not in the Southbound database")
	w.Chassis.Controller.Start()
	w.awaitKey(private, "ovn-metadata-id", pythonID)
	w.awaitKey(private, "ovn-metadata-sb-cfg", "2")
	w.served(a, "a")
	w.awaitReady()
	if after := w.fingerprint(n); after != before {
		t.Errorf("the namespace was rebuilt: %q, then %q", before, after)
	}
}

func TestAnOlderSchema(t *testing.T) {
	var schema struct {
		Name    string `json:"name"`
		Version string `json:"version"`
		Tables  map[string]struct {
			Columns map[string]json.RawMessage `json:"columns"`
			IsRoot  bool                       `json:"isRoot"`
		} `json:"tables"`
	}
	w := start(t, "")
	text, err := os.ReadFile(ovntest.Schema("sb"))
	if err != nil || json.Unmarshal(text, &schema) != nil {
		t.Fatalf("OVN's schema cannot be read: %v", err)
	}
	n := w.AddNetwork(1, subnet4)
	a := w.Boot(n, "a", "203.0.113.5/24")
	w.served(a, "a")

	// The installed daemons need what goes, so the rows stay as they left them.
	w.OVN.Northd.Kill()
	w.Chassis.Controller.Kill()
	delete(schema.Tables, "Chassis_Private")
	delete(schema.Tables["Port_Binding"].Columns, "additional_chassis")
	schema.Tables["Port_Binding"].Columns["of_a_later_release"] = json.RawMessage(`{"type":"integer"}`)
	text, _ = json.Marshal(schema)
	file := filepath.Join(w.Dir, "older.ovsschema")
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	w.OVN.Run("ovsdb-client", "convert", w.OVN.SB.Remote(), file)
	w.eventually("the agent to register in Chassis", func() bool {
		return strings.Contains(w.OVN.Run("ovsdb-client", "dump", w.OVN.SB.Remote(), "Chassis", "external_ids"), pythonID)
	})
	w.launch("")
	w.served(a, "a")
	w.awaitReady()
}
