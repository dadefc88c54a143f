//go:build packages

package packages

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

const oldName = "neutron-openvswitch-agent"

// deployer describes the image in which a deployment tool runs the Python agent.
type deployer struct {
	name string
	uid  int
	// bin holds the Python agent.
	bin, statePath string
}

var (
	kolla = deployer{"kolla", 42435, "/var/lib/kolla/venv/bin", "/var/lib/neutron/kolla"}
	helm  = deployer{"helm", 42424, "/var/lib/openstack/bin", "/var/lib/neutron"}
)

func TestImage(t *testing.T) {
	testlab.Need(t, "setcap", "curl")
	p := newPodman(t)
	archive := makeImage(t)
	run(t, nil, "cmp", archive, makeImage(t))
	p.run(t, "load", "--input", archive)

	t.Run("alone", func(t *testing.T) {
		h := newHost(t, "/var/lib/neutron")
		c := p.newContainer(t, "localhost/l2agent:latest", h.Dir, 0)
		for _, name := range programs {
			if out := testlab.Run(t, c.command(name, "--version")); !strings.HasPrefix(out, name) {
				t.Errorf("%s --version: %s", name, out)
			}
		}
		checkAgent(t, h, c, c.Entrypoint...)
	})
	t.Run(kolla.name, func(t *testing.T) {
		h, c := p.tryRecipe(t, kolla)
		var variables struct {
			Check []string `yaml:"neutron_openvswitch_agent_healthcheck_test"`
		}
		text, err := os.ReadFile(checkout(t) + "/packaging/containers/kolla.yml")
		testlab.Check(t, err)
		testlab.Check(t, yaml.Unmarshal(text, &variables))
		healthy := func() bool { return c.command("sh", "-c", variables.Check[1]).Run() == nil }
		testlab.Eventually(t, "the health check to pass", healthy)
		h.OVSDB.Stop()
		testlab.Eventually(t, "the health check to fail", func() bool { return !healthy() })
	})
	t.Run(helm.name, func(t *testing.T) { p.tryRecipe(t, helm) })
}

func makeImage(t *testing.T) string {
	dist := t.TempDir()
	run(t, []string{"DIST=" + dist}, "make", "-C", checkout(t), "image")
	return filepath.Join(dist, "l2agent_latest_"+run(t, nil, "go", "env", "GOARCH")+".oci.tar")
}

// tryRecipe builds both of the Containerfile's targets, and leaves the agent running in the last.
func (p podman) tryRecipe(t *testing.T, d deployer) (*agentlab.Host, container) {
	h, base := newHost(t, d.statePath), p.importBase(t, d)
	build := func(image string, flags ...string) container {
		common := []string{"build", "--isolation=chroot", "--pull-never", "--build-arg=BASE=" + base, "--tag", image}
		p.run(t, slices.Concat(common, flags, []string{checkout(t) + "/packaging/containers"})...)
		return p.newContainer(t, image, h.Dir, d.uid)
	}
	beside := build(base+"-beside", "--target=beside")
	if out := testlab.Run(t, beside.command("sh", "-c", oldName+"; l2agent --version")); !strings.HasPrefix(out, "Python\nl2agent ") {
		t.Errorf("the target beside has not both agents: %s", out)
	}

	c := build(base + "-final")
	if c.User != "neutron" {
		t.Errorf("the image's user is %q", c.User)
	}
	checkAgent(t, h, c, oldName)
	// So the agent has its rights from its file, and not from the container.
	status := testlab.Run(t, c.command("cat", "/proc/self/status"))
	if !strings.Contains(status, "CapEff:\t0000000000000000") {
		t.Errorf("a program in the container has:\n%s", status)
	}
	stranger := c
	stranger.uid = 65534
	if out, _ := testlab.RunToExit(t, stranger.command("l2agent", "--version")); !strings.Contains(out, "Permission denied") {
		t.Errorf("another user may run the agent: %s", out)
	}
	return h, c
}

// importBase makes a stand-in for the tool's image, with its user and paths, out of this machine's programs.
func (p podman) importBase(t *testing.T, d deployer) string {
	root := t.TempDir()
	for _, name := range []string{"sh", "cat", "chmod", "chown", "ln", "setcap", "curl"} {
		program := testlab.Program(name)
		run(t, nil, "install", "-D", program, root+"/bin/"+name)
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(run(t, nil, "ldd", program), -1) {
			run(t, nil, "install", "-D", library, root+library)
		}
	}
	testlab.WriteFile(t, root+"/etc/passwd", fmt.Sprintf("root:x:0:0::/:/bin/sh\nneutron:x:%d:%[1]d::/var/lib/neutron:/bin/sh\n", d.uid))
	testlab.WriteFile(t, root+"/etc/group", fmt.Sprintf("root:x:0:\nneutron:x:%d:\n", d.uid))
	testlab.WriteFile(t, filepath.Join(root, d.bin, oldName), "#!/bin/sh\necho Python\n")
	const pack = `cd "$0" && mkdir -p tmp run var/lib/neutron && ln -s ../run var/run && chmod -R 755 . && tar -cf "$1" .`
	archive, image := t.TempDir()+"/base.tar", "localhost/"+d.name
	run(t, nil, "sh", "-c", pack, root, archive)
	p.run(t, "import", "--change=ENV=PATH="+d.bin+":/usr/local/bin:/bin", archive, image)
	return image
}

var client, server = testlab.NewEndpoint("client", 1), testlab.NewEndpoint("server", 2)

// newHost has a switch whose folder is root's alone, and in it the files of a standalone agent in a container.
func newHost(t *testing.T, statePath string) *agentlab.Host {
	h := agentlab.NewHost(t, "")
	h.Configure("[DEFAULT]\nstate_path = " + statePath + "\n[standalone]\npath = /run/openvswitch/" + testlab.NetworkFile +
		"\n[securitygroup]\nfirewall_driver = openvswitch")
	const inWeb = "security_groups: [web]"
	h.Write(testlab.NetworkFile, "networks: [{id: n, network_type: local}]\nports:\n"+client.On("n", inWeb)+server.On("n", inWeb)+
		"security_groups: [{id: web, rules: [{direction: egress}, {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}]}]\n")
	h.AddBridge("br-int")
	h.PlugGuests(client, server)
	return h
}

// checkAgent starts the agent by a command, and tries it and the tools around it.
func checkAgent(t *testing.T, h *agentlab.Host, c container, command ...string) {
	const config = "--config-file=/run/openvswitch/" + testlab.ConfigFile
	h.Agent = testlab.NewProcess(t, h.Path("agent.log"), func() *exec.Cmd { return c.command(append(command, config)...) }, nil)
	h.Agent.Start()
	testlab.Eventually(t, "both ports to be wired", func() bool {
		ports, _ := testlab.RunToExit(t, c.command("agentctl", "ports"))
		return testlab.CountLines(ports, "ACTIVE") == 2
	})
	if !h.Reaches(client, server) || h.Delivered(client.Name, server.Name, testlab.TCP(client, server, 22)) {
		t.Error("want tcp/80 delivered, and tcp/22 dropped")
	}
	if out := testlab.Run(t, c.command("agentctl", "trace", "--from", client.Name, "--to", server.Name, "--tcp", "80")); !strings.Contains(out, "delivered") {
		t.Errorf("trace:\n%s", out)
	}
	if out := testlab.Run(t, c.command("agentctl", "bundle", "/tmp/bundle.tar.gz")); strings.Contains(out, "left out switch/") {
		t.Errorf("bundle:\n%s", out)
	}
	if f := agentlab.DryRun(t, h.Switch, c.command("l2agent", "--dry-run", config)); f.Code != 0 {
		t.Errorf("the dry run: %s", f)
	}
}
