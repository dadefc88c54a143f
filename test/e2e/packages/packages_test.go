//go:build packages

package packages

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

const module = "github.com/l2agent/l2agent"

var programs = []string{"agentctl", "l2agent", "ovnagent", "ovnmonitor"}

func run(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), env...)
	return testlab.Run(t, cmd)
}

func checkout(t *testing.T) string {
	dir, err := filepath.Abs("../../..")
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestPackages(t *testing.T) {
	testlab.Need(t, "dpkg-deb", "rpm", "rpm2archive", "man", "systemd-analyze")
	dist, deb, rpm := t.TempDir(), t.TempDir(), t.TempDir()
	run(t, []string{"DIST=" + dist}, "make", "-C", checkout(t), "deb", "rpm", "VERSION=1.2.3-rc1")
	files, _ := filepath.Glob(dist + "/l2agent?1.2.3~rc1-1*") // The pattern is well formed.
	if len(files) != 2 {
		t.Fatalf("packages: %q", files)
	}
	rpmFile, debFile := files[0], files[1]

	// Without scripts a package can start nothing.
	if control := run(t, nil, "sh", "-c", `dpkg-deb --ctrl-tarfile "$0" | tar t | sort | xargs`, debFile); control != "./conffiles ./control ./md5sums" {
		t.Errorf("the deb's control files: %s", control)
	}
	if scripts := run(t, nil, "rpm", "--dbpath", t.TempDir(), "-qp", "--scripts", "--triggers", rpmFile); scripts != "" {
		t.Errorf("the rpm's scripts: %s", scripts)
	}
	run(t, nil, "dpkg-deb", "-x", debFile, deb)
	run(t, nil, "sh", "-c", `rpm2archive - <"$0" | tar xz -C "$1"`, rpmFile, rpm)
	for name, root := range map[string]string{"deb": deb, "rpm": rpm} {
		t.Run(name, func(t *testing.T) {
			checkFiles(t, root)
			checkManuals(t, root)
			checkPrograms(t, root+"/usr/bin", "1.2.3-rc1", root+"/usr/share/l2agent/examples")
		})
	}
}

func checkFiles(t *testing.T, root string) {
	neutrons := strings.Fields(run(t, nil, "dpkg-query", "-L", "neutron-common", "python3-neutron", "neutron-l3-agent", "openvswitch-switch", "ovn-host"))
	err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		path = strings.TrimPrefix(path, root)
		if err == nil && (strings.Contains(path, "neutron") || strings.Contains(path, ".wants") || !d.IsDir() && slices.Contains(neutrons, path)) {
			t.Errorf("the package has %s", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"usr/share/l2agent/monitoring/alerts.yaml", "usr/share/doc/l2agent/docs/guides/operate.md", "etc/default/l2agent"} {
		if _, err := os.Stat(filepath.Join(root, path)); err != nil {
			t.Error(err)
		}
	}
	run(t, nil, "install", "-D", "/bin/sh", root+"/bin/sh") // The units' reload needs it.
	for _, name := range programs[1:] {
		if out := run(t, nil, "systemd-analyze", "verify", "--man=no", "--recursive-errors=no", "--root="+root, name+".service"); out != "" {
			t.Error(out)
		}
	}
}

func checkManuals(t *testing.T, root string) {
	for _, name := range programs {
		page := run(t, []string{"LC_ALL=C", "MANWIDTH=200"}, "man", "-M", root+"/usr/share/man", name)
		for _, flag := range regexp.MustCompile(`--[a-z][a-z_-]+`).FindAllString(run(t, nil, root+"/usr/bin/"+name, "--help"), -1) {
			if !strings.Contains(page, flag) {
				t.Errorf("the page of %s lacks %s", name, flag)
			}
		}
		run(t, nil, "bash", "-c", `. "$0" && complete -p "$1"`, root+"/usr/share/bash-completion/completions/"+name, name)
	}
	const complete = `. "$0/usr/share/bash-completion/completions/l2agent"; _l2agent_flags "$0/usr/bin/l2agent" --dr; echo "${COMPREPLY[@]}"`
	if got := run(t, nil, "bash", "-c", complete, root); got != "--dry-run" {
		t.Errorf("--dr is completed to %q", got)
	}
}

// checkPrograms has the agent wire the sample network, away from the checkout.
func checkPrograms(t *testing.T, bin, version, samples string) {
	for _, name := range programs {
		if got := run(t, nil, filepath.Join(bin, name), "--version"); !regexp.MustCompile(`^` + name + ` (version )?` + version + `$`).MatchString(got) {
			t.Errorf("--version says %q, want %s", got, version)
		}
	}
	files := []string{"OS_STANDALONE__PATH=" + samples + "/network.yaml", "OS_STATIC_FLOWS__PATH=" + samples + "/static-flows.yaml"}
	for _, name := range programs[1:] {
		var env []string
		if name == "l2agent" {
			env = files
		}
		if out := run(t, env, filepath.Join(bin, name), "--config-file", filepath.Join(samples, name+".conf"), "--check-config"); strings.Contains(out, "ignored") {
			t.Errorf("the sample of %s:\n%s", name, out)
		}
	}
	h := agentlab.NewHost(t, bin+"/l2agent")
	h.Agent = testlab.NewProcess(t, h.Path("agent.log"), func() *exec.Cmd {
		cmd := exec.Command(bin+"/l2agent", "--config-file", samples+"/l2agent.conf", "--state_path", h.Dir)
		cmd.Dir, cmd.Env = h.Dir, append(h.Env(), files...)
		return cmd
	}, nil)
	h.Vsctl("add-br", "br-phys")
	h.Plug("br-phys", "uplink", "", "")
	h.Start()
	gateway := testlab.NewEndpoint("gateway", 1)
	h.PlugGuests(gateway)
	h.Control().AwaitActive(gateway.Name)
	frame := testlab.TCP(gateway, testlab.NewEndpoint("outsider", 2), 80)
	h.Send(gateway.Name, frame)
	if testlab.VLANOf(testlab.Find(h.Received("uplink"), frame)) != 30 {
		t.Error("the guest's frame is not on its VLAN")
	}
	if out := run(t, nil, bin+"/agentctl", "--socket", h.Socket(), "ports"); testlab.CountLines(out, "gateway", "ACTIVE") != 1 {
		t.Errorf("agentctl ports:\n%s", out)
	}
}

// TestGoInstall takes the last commit, and not the files as they are now.
func TestGoInstall(t *testing.T) {
	dir := t.TempDir()
	commit := run(t, nil, "git", "-C", checkout(t), "rev-parse", "HEAD")
	run(t, nil, "git", "init", "-q", "--bare", "-b", "main", dir+"/origin")
	run(t, nil, "git", "-C", dir+"/origin", "fetch", "-q", "--update-shallow", checkout(t), "HEAD:main")
	run(t, nil, "git", "config", "--file", dir+"/gitconfig", "url.file://"+dir+"/origin.insteadOf", "https://"+module)
	run(t, []string{
		"GIT_CONFIG_GLOBAL=" + dir + "/gitconfig", "GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module, "GONOPROXY=" + module,
		"GOBIN=" + dir + "/bin", "GOMODCACHE=" + dir + "/modules", "CGO_ENABLED=0",
		"GOPROXY=file://" + run(t, nil, "go", "env", "GOMODCACHE") + "/cache/download," + run(t, nil, "go", "env", "GOPROXY"),
	}, "go", "install", "-trimpath", "-modcacherw", module+"/cmd/...@"+commit)
	checkPrograms(t, dir+"/bin", `v0\.0\.0-\d{14}-`+commit[:12], checkout(t)+"/etc")
}
