package ovncloud_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// The lab's ports are all in the project "lab".
var (
	web         = instance{"web", "5e7fe700-0000-4000-8000-000000000001", "lab", "hv1"}
	db          = instance{"db", "5e7fe700-0000-4000-8000-000000000002", "lab", "hv1"}
	foreign     = instance{"foreign", "5e7fe700-0000-4000-8000-000000000003", "other", "hv1"}
	unscheduled = instance{"unscheduled", "5e7fe700-0000-4000-8000-000000000004", "lab", ""}
	deleted     = instance{id: "5e7fe700-0000-4000-8000-000000000005"}
)

type novaCloud struct {
	*cloud
	credential string
	compute    *testlab.Process
	guests     map[instance]*cloudlab.Guest
}

// The steps share one cloud, which takes far longer to start than they do.
func TestKeystoneAndNova(t *testing.T) {
	testlab.NeedPlatform(t, keystoneAndNova)
	c := &novaCloud{cloud: newCloud(t, ""), guests: map[instance]*cloudlab.Guest{}}
	c.credential = c.startKeystone()
	c.compute = c.startNova(web, db, foreign, unscheduled)
	for _, i := range []instance{web, db, foreign, unscheduled, deleted} {
		c.guests[i] = c.newGuest(i.id)
	}
	c.checkEvents()
	c.checkLogins()
	c.checkMetadata()
}

// monitor is an ovnmonitor with only the Nova sink. This Neutron tells Nova nothing itself.
type monitor struct {
	*testlab.Process
	socket string
}

func (c *novaCloud) startMonitor(settings string) monitor {
	c.t.Helper()
	dir := testlab.TempDir(c.t)
	conf := c.WriteFile("ovnmonitor.conf", fmt.Sprintf("[DEFAULT]\nstate_path = %s\nsend_events_interval = 0.05\n[ovn]\novn_nb_connection = %s\novn_sb_connection = %s\n"+
		"[nova]\nregion_name = Two\nendpoint_type = internal\n%s%s\n", dir, c.OVN.NB.Remote(), c.OVN.SB.Remote(), login, settings))
	m := monitor{c.Start("ovnmonitor-"+filepath.Base(dir), agentlab.Self(c.t, "ovnmonitor"), "--config-file", conf), filepath.Join(dir, "ovnmonitor.sock")}
	c.await("the lock", "holding the lock", m.Log)
	c.t.Cleanup(func() {
		if strings.Contains(m.Log(), password) {
			c.t.Error("the monitor has logged the password")
		}
	})
	return m
}

func status(socket string) string {
	out, errs, _ := agentlab.Agentctl(socket, "status")
	return out + errs
}

// awaitEvent waits until the instance's host has heard of its port for the nth time.
func (c *novaCloud) awaitEvent(i instance, name string, n int) {
	c.t.Helper()
	line := fmt.Sprintln("event", i.id, name, c.guests[i].PortID, "completed")
	c.await(line, fmt.Sprintf("[%d]", n), func() string { return fmt.Sprintf("[%d]", strings.Count(c.compute.Log(), line)) })
}

func (c *novaCloud) checkEvents() {
	m := c.startMonitor("")
	defer m.Stop()
	for i, code := range map[instance]string{deleted: "404", unscheduled: "422"} {
		c.guests[i].Plug()
		c.await("the refusal", fmt.Sprintf("code=%s event=network-vif-plugged port=%s", code, c.guests[i].PortID), m.Log)
	}
	c.guests[web].Plug()
	c.awaitEvent(web, "network-vif-plugged", 1)
	c.guests[web].Unplug()
	c.awaitEvent(web, "network-vif-unplugged", 1)
	if got := strings.Count(c.compute.Log(), "event "); got != 2 {
		c.t.Errorf("the host heard %d events, want 2", got)
	}
}

// checkLogins plugs and unplugs a port under each monitor.
func (c *novaCloud) checkLogins() {
	g := c.guests[db]
	for settings, problem := range map[string]string{
		"password = not-" + password: "refused by Keystone",
		"username = tenant":          "needs the right to create external events",
		"region_name = Three":        `no internal compute endpoint in region "Three"`,
		"endpoint_type = public":     "check the compute endpoint in the catalog",
	} {
		m := c.startMonitor(settings)
		g.Plug()
		c.await("the problem", problem, func() string { return status(m.socket) })
		m.Stop()
		g.Unplug()
		c.OVN.Nbctl("wait-until", "Logical_Switch_Port", g.PortID, "up=false")
	}
	for round, settings := range []string{
		"auth_type = v3applicationcredential\napplication_credential_id = " + c.credential + "\napplication_credential_secret = " + password,
		"auth_type = v3applicationcredential\napplication_credential_name = monitor\napplication_credential_secret = " + password,
	} {
		m := c.startMonitor(settings)
		g.Plug()
		c.awaitEvent(db, "network-vif-plugged", round+1)
		g.Unplug()
		c.awaitEvent(db, "network-vif-unplugged", round+1)
		m.Stop()
	}
}

func (c *novaCloud) checkMetadata() {
	const document, userData, stored = "/openstack/latest/meta_data.json", "/openstack/latest/user_data", "/openstack/latest/password"
	expect := func(i instance, method, path, body, want string) {
		c.t.Helper()
		if got := request(c.guests[i].Node, method, metadataURL+path, body); !strings.HasPrefix(got, want) {
			c.t.Errorf("%s %s by %s: got %.200q, want %.200q", method, path, i.id, got, want)
		}
	}
	socket := filepath.Join(c.StatePath, "ovnagent.sock")
	agent := c.startAgent("metadata_proxy_shared_secret = " + secret)
	for _, i := range []instance{web, db, foreign} {
		c.guests[i].Plug()
	}
	for _, i := range []instance{web, db} {
		c.awaitMetadata(c.guests[i], document, fmt.Sprintf(`"uuid": %q`, i.id))
		expect(i, http.MethodGet, "/latest/meta-data/hostname", "", "200 "+i.name+".")
		expect(i, http.MethodGet, "/latest/meta-data/local-ipv4", "", "200 "+c.guests[i].IP.String())
		expect(i, http.MethodGet, "/latest/meta-data/security-groups", "", "200 default")
		expect(i, http.MethodGet, userData, "", "200 "+strings.Repeat("#cloud-config of "+i.name+"\n", 2000))
	}
	expect(web, http.MethodPost, stored, "encrypted", "200")
	if got := c.neutron.SQL("SELECT instance_uuid FROM nova.instance_system_metadata WHERE value = 'encrypted'"); got != web.id {
		c.t.Errorf("the password was stored for %q", got)
	}
	// Nova itself refuses a port whose project is not its instance's, and one whose instance has gone.
	for _, i := range []instance{foreign, deleted} {
		c.awaitMetadata(c.guests[i], "/", "200 ")
		expect(i, http.MethodGet, document, "", "404")
	}

	agent.Stop()
	agent = c.startAgent("metadata_proxy_shared_secret = not-" + secret)
	c.awaitMetadata(c.guests[web], document, "403 ")
	expect(web, http.MethodGet, "/", "", "200")
	if got := status(socket); !strings.Contains(got, "metadata_proxy_shared_secret") || strings.Contains(got+agent.Log(), secret) {
		c.t.Errorf("the status does not name the option, or the secret shows:\n%s", got)
	}
}
