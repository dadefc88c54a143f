package neutron_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// zedVersions is what an agent of Zed asks the server to convert to.
const zedVersions = `{"Port": "1.7", "Network": "1.1", "SecurityGroup": "1.5", "SecurityGroupRule": "1.2"}`

// restartServer makes the server read at once which agents count, as it otherwise does within a minute.
func restartServer(c *cloudlab.Controller) {
	c.Neutron.Kill()
	c.Resume()
}

func TestChangesReachAnAgentThatTheServerIgnores(t *testing.T) {
	needLongRun(t)
	testlab.NeedPlatform(t, testlab.OwnServer)
	l := agentlab.Cloud(t)
	c := l.Controller
	c.SQL("DELETE FROM agents")
	h := addHost(l, cloudlab.AgentConfig{Firewall: "openvswitch", Extra: eager + "heartbeat_timeout_threshold = 10\n"})
	h.StartOurs()
	m := newMailServer(h, h)

	agentlab.Step(t, "the only one of its kind", func(t *testing.T) { m.shut(t, m.open()) })

	agentlab.Step(t, "an earlier agent's wish for conversions ends", func(t *testing.T) {
		h.Ours.Stop()
		c.SQL("UPDATE agents SET resource_versions = '" + zedVersions + "'")
		h.StartOurs()
		testlab.Eventually(t, "the server to forget Zed's versions", func() bool {
			return !strings.Contains(c.SQL("SELECT resource_versions FROM agents"), "Port")
		})
	})

	agentlab.Step(t, "thought dead", func(t *testing.T) {
		h.Disconnect()
		h.awaitReadiness(t, false)
		c.SQL("UPDATE agents SET heartbeat_timestamp = '2020-01-01'")
		restartServer(c)
		rule := m.open()
		h.Reconnect()
		h.awaitReadiness(t, true)
		testlab.Eventually(t, "the agent to be revived", func() bool { return h.Logged("resyncing", "for dead") > 0 })
		m.shut(t, rule)
	})

	agentlab.Step(t, "disabled", func(t *testing.T) {
		disable := json.RawMessage(`{"agent": {"admin_state_up": false}}`)
		testlab.Check(t, c.Request(http.MethodPut, "agents/"+c.AwaitAgent(h.Host).ID, disable, nil))
		restartServer(c)
		m.shut(t, m.open())
	})
}

func TestPortHints(t *testing.T) {
	testlab.NeedPlatform(t, testlab.CurrentRelease, testlab.OwnServer)
	l := agentlab.Cloud(t)
	c, h := l.Controller, addHost(l, cloudlab.AgentConfig{})
	h.StartOurs()
	network := c.AddNetwork(cloudlab.Network{}, prefix)
	g, peer := h.BootActive(network, cloudlab.Port{}), h.BootActive(network, cloudlab.Port{})
	h.Switch.Vsctl("set", "Interface", g.Tap, "other_config:emc-enable=true")

	update := func(fields string) {
		testlab.Check(h.T, c.Request(http.MethodPut, "ports/"+g.PortID, json.RawMessage(`{"port": {`+fields+`}}`), nil))
	}
	hint := func(mode string) {
		update(fmt.Sprintf(`"hints": {"openvswitch": {"other_config": {"tx-steering": %q}}}`, mode))
	}
	await := func(want string) {
		h.T.Helper()
		testlab.Eventually(h.T, "other_config to be "+want, func() bool {
			return h.Switch.Vsctl("--bare", "--columns=other_config", "list", "Interface", g.Tap) == want
		})
		peer.AwaitPing(g.IP)
	}

	agentlab.Step(t, "a hint comes, changes and goes", func(*testing.T) {
		for _, mode := range []string{"hash", "thread"} {
			hint(mode)
			await("emc-enable=true tx-steering=" + mode)
		}
		update(`"hints": null`)
		await("emc-enable=true")
	})

	agentlab.Step(t, "it is put back, and goes while the agent is away", func(*testing.T) {
		hint("hash")
		await("emc-enable=true tx-steering=hash")
		h.Switch.Vsctl("remove", "Interface", g.Tap, "other_config", "tx-steering")
		await("emc-enable=true tx-steering=hash")
		h.Ours.Stop()
		update(`"hints": null`)
		h.StartOurs()
		await("emc-enable=true")
	})

	agentlab.Step(t, "copies for an agent of Zed do not remove it", func(t *testing.T) {
		hint("hash")
		await("emc-enable=true tx-steering=hash")
		c.SQL(fmt.Sprintf("UPDATE agents SET resource_versions = '%s' WHERE host = '%s'", zedVersions, h.Name))
		restartServer(c)
		writes := h.Switch.Vsctl("get", "Open_vSwitch", ".", "next_cfg")
		for i := range 5 {
			update(fmt.Sprintf(`"name": "guest %d"`, i))
		}
		update(`"allowed_address_pairs": [{"ip_address": "203.0.113.200"}]`)
		h.AwaitFlows(true, "br-int", "arp,arp_spa=203.0.113.200")
		await("emc-enable=true tx-steering=hash")
		if now := h.Switch.Vsctl("get", "Open_vSwitch", ".", "next_cfg"); now != writes {
			t.Errorf("the agent wrote to the database: next_cfg went from %s to %s", writes, now)
		}
	})
}
