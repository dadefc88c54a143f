package metadata_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// What neutron-ovn-metadata-agent and its successor register as on a chassis named hv1.
const (
	pythonID    = "a7dc6e11-ec68-5dbe-8524-f0ebe596d985"
	successorID = "178fea69-71be-5d97-9749-1c3a5ed0e586"
)

func (w *world) awaitKey(table, key, want string) {
	w.t.Helper()
	w.eventually(key+" to be "+want, func() bool {
		return strings.Trim(w.OVN.Sbctl("--if-exists", "get", table, "hv1", `external_ids:"neutron:`+key+`"`), `"`) == want
	})
}

// O3
func TestTheSouthboundClusterChangesAndGoesSilent(t *testing.T) {
	w := newWorld(t, cloudlab.OVNOptions{SB: cloudlab.DatabaseOptions{Clustered: true}})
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
	w.OVN.Nbctl("lsp-del", b.PortID, "--", "set", "Logical_Switch_Port", a.PortID, cloudlab.NeutronKey("device_id", "a2"), cloudlab.NeutronKey("project_id", "project-of-a2"))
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
	w := newWorld(t, cloudlab.OVNOptions{})
	w.nova.Start()
	w.OVN.Sbctl("set", private, "hv1", `external_ids:"neutron:ovn-neutron-agent-sb-cfg"=9`, `external_ids:"neutron:ovn-metadata-id"=older`)
	w.launch("agent_down_time = 1")
	w.awaitKey(private, "ovn-metadata-sb-cfg", "0")
	w.awaitKey(private, "ovn-neutron-agent-sb-cfg", "0")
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
	w.awaitKey(private, "ovn-neutron-agent-id", "")
	w.served(a, "a")
	w.awaitReady()
	if after := w.fingerprint(n); after != before {
		t.Errorf("the namespace was rebuilt: %q, then %q", before, after)
	}
}

func TestTheSuccessorsKeys(t *testing.T) {
	const private = "Chassis_Private"
	w := start(t, "agent_down_time = 1")
	answersAsBoth := func(id string) {
		t.Helper()
		w.OVN.Nbctl("--wait=sb", "sync")
		count := w.OVN.Nbctl("get", "NB_Global", ".", "nb_cfg")
		w.awaitKey(private, "ovn-neutron-agent-sb-cfg", count)
		w.awaitKey(private, "ovn-metadata-sb-cfg", count)
		w.awaitKey(private, "ovn-neutron-agent-id", id)
		w.awaitKey(private, "ovn-metadata-id", pythonID)
	}
	follow := func(key, id, configuration string) {
		w.agent.Stop()
		w.OVN.Sbctl("clear", private, "hv1", "external_ids", "--", "set", private, "hv1", cloudlab.NeutronKey(key, id))
		w.launch("agent_down_time = 1\n" + configuration)
	}
	answersAsBoth(successorID) // on a new host

	follow("ovn-metadata-id", pythonID, "")
	w.awaitKey(private, "ovn-metadata-sb-cfg", "1")
	w.awaitKey(private, "ovn-neutron-agent-id", "")

	follow("ovn-neutron-agent-id", "older", "")
	answersAsBoth("older")
	w.OVN.Sbctl("chassis-del", "hv1")
	w.awaitKey(private, "ovn-neutron-agent-id", successorID)

	follow("ovn-metadata-id", pythonID, "[metadata]\nregister_as_neutron_agent = true")
	answersAsBoth(successorID)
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
	text, err := os.ReadFile(cloudlab.OVNSchema("sb"))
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
