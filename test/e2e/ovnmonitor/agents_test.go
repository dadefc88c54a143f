package ovnmonitor_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const metadataID = "a7dc6e11-ec68-5dbe-8524-f0ebe596d985"

// heartbeat does a metadata agent's part.
func heartbeat(o *cloudlab.OVN, chassis string) {
	o.Sbctl("set", "Chassis_Private", chassis, `external_ids:"neutron:ovn-metadata-id"=`+metadataID,
		`external_ids:"neutron:ovn-metadata-sb-cfg"=`+o.Nbctl("get", "NB_Global", ".", "nb_cfg"))
}

func TestTheFiveEvents(t *testing.T) {
	t.Parallel()
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{})
	m := startMonitor(t, o, "")
	if got := regexp.MustCompile(`  +`).ReplaceAllString(m.ctl("agents"), "|"); got != "ID|Agent Type|Host|Availability Zone|Alive|State|Binary\n" {
		t.Errorf("heading %q", got)
	}

	hv := o.AddChassis("hv1", cloudlab.ChassisOptions{ExternalIDs: []string{"hostname=node1"}})
	m.awaitTable("agents", "hv1 OVN Controller agent node1 - :-) UP ovn-controller")
	o.Nbctl("--wait=hv", "sync")
	m.awaitMetric(`agent_events_total{event="write"}`, "2")

	heartbeat(o, "hv1")
	m.awaitTable("agents", "hv1 OVN Controller agent node1 - :-) UP ovn-controller", metadataID+" OVN Metadata agent node1 - :-) UP neutron-ovn-metadata-agent")
	m.awaitMetric(`agent_events_total{event="metadata_heartbeat"}`, "1")

	both := func(controller, metadata string) {
		t.Helper()
		m.awaitTable("agents", "hv1 OVN Controller Gateway agent node1 az1, az2 "+controller+" UP ovn-controller",
			metadataID+" OVN Metadata agent node1 az1, az2 "+metadata+" UP neutron-ovn-metadata-agent")
	}
	hv.Configure(`ovn-cms-options="enable-chassis-as-gw,availability-zones=az2:az1"`, `ovn-bridge-mappings="physnet2:br-b,physnet1:br-a"`)
	both(":-)", ":-)")
	m.awaitTable("chassis", "hv1 node1 physnet1,physnet2 true az1,az2")
	m.awaitMetric(`agent_events_total{event="type_change"}`, "1")
	m.Restart()
	both(":-)", ":-)")

	hv.Leave()
	both("XXX", "XXX")
	m.awaitTable("chassis")
	m.awaitMetric(`agent_events_total{event="down"}`, "2")

	// O4: the row is made anew, and each agent is back once it has written to it.
	hv.Controller.Start()
	both(":-)", "XXX")
	heartbeat(o, "hv1")
	both(":-)", ":-)")

	hv.Configure(`ovn-cms-options=not-enable-chassis-as-gw`)
	o.Sbctl("set", "SB_Global", ".", "external_ids:delete_agent="+metadataID)
	m.awaitTable("agents", "hv1 OVN Controller agent node1 - :-) UP ovn-controller")
	m.awaitMetric(`agent_events_total{event="delete"}`, "1")

	// A dead host's Chassis is deleted, and its private row stays.
	hv.Controller.Kill()
	o.Sbctl("destroy", "Chassis", "hv1")
	m.awaitTable("agents", "hv1 OVN Controller agent node1 - XXX UP ovn-controller")
}

func TestProbeFindsTheDead(t *testing.T) {
	t.Parallel()
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{})
	o.AddChassis("hv1", cloudlab.ChassisOptions{})
	hv2 := o.AddChassis("hv2", cloudlab.ChassisOptions{})
	strict, patient := startMonitor(t, o, "[DEFAULT]\nagent_down_time = 0.001"), startMonitor(t, o, "[DEFAULT]\nagent_down_time = 3600")
	alive := func(m *monitor) string {
		var ids []string
		for _, a := range ask[[]control.NetworkAgent](m, "agents") {
			if a.Alive {
				ids = append(ids, a.ID)
			}
		}
		return strings.Join(ids, " ")
	}
	counter := func(want string) {
		t.Helper()
		if got := o.Nbctl("get", "NB_Global", ".", "nb_cfg"); got != want {
			t.Fatalf("nb_cfg is %s, want %s", got, want)
		}
	}
	strict.ctl("agents", "--probe", "--wait=50s")
	counter("1")

	// The metadata agent of hv1 answers once, and hv2 crashes.
	heartbeat(o, "hv1")
	hv2.Controller.Kill()
	all := "hv1 " + metadataID + " hv2"
	await(t, "before a probe", all, func() string { return alive(strict) })
	strict.ctl("agents", "--probe", "--wait=3s")
	counter("3")
	await(t, "after a probe", "hv1", func() string { return alive(strict) })
	await(t, "the counter", "3", func() string { return fmt.Sprint(patient.status().NbCfg) })
	await(t, "within agent_down_time", all, func() string { return alive(patient) })

	o.Northd.Kill()
	if _, errs, code := strict.tryCtl("agents", "--probe", "--wait=100ms"); code != 1 || !strings.Contains(errs, "check ovn-northd") {
		t.Errorf("without ovn-northd: exit code %d: %s", code, errs)
	}
	counter("4")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	testlab.Need(t, "openssl")
	// Each file holds a key and its self-signed certificate.
	identity := func(name string) string {
		file := filepath.Join(t.TempDir(), name+".pem")
		out, err := exec.Command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN="+name, "-keyout", "-", "-out", "-").Output()
		err = errors.Join(err, os.WriteFile(file, out, 0o600))
		if err != nil {
			t.Fatal(err)
		}
		return file
	}
	ours, other := identity("ours"), identity("other")
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{NB: cloudlab.DatabaseOptions{Args: []string{
		"--remote=pssl:0:127.0.0.1", "--private-key=" + ours, "--certificate=" + ours, "--ca-cert=" + ours,
	}}})
	settings := fmt.Sprintf("ovn_nb_connection = ssl:127.0.0.1:%s\novn_nb_private_key = %s\novn_nb_certificate = %[2]s\novn_nb_ca_cert = ", o.NB.Members[0].Port(), ours)
	startMonitor(t, o, settings+ours).ctl("agents", "--probe")
	if got := o.Nbctl("get", "NB_Global", ".", "nb_cfg"); got != "1" {
		t.Errorf("nb_cfg is %s after a probe", got)
	}
	wary := newMonitor(t, o, settings+other)
	wary.Launch()
	testlab.Eventually(t, "the server's certificate to be refused", func() bool { return strings.Contains(wary.Log(), "unknown authority") })
}
