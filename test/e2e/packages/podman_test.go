//go:build packages

package packages

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

// podman loads and builds images, in a folder of the test's.
type podman struct{ dir string }

// podmanConf asks little of the machine: no systemd, and no higher limits.
const podmanConf = `[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
`

func newPodman(t *testing.T) podman {
	testlab.NeedRoot(t)
	testlab.Need(t, "podman", "unshare", "chroot")
	p := podman{testlab.TempDir(t)}
	testlab.WriteFile(t, p.dir+"/containers.conf", podmanConf)
	// The test's images are all its own, and unsigned.
	testlab.WriteFile(t, p.dir+"/.config/containers/policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	return p
}

func (p podman) run(t *testing.T, args ...string) string {
	t.Helper()
	private := []string{"--root", p.dir + "/root", "--runroot", p.dir + "/run", "--tmpdir", p.dir + "/tmp", "--storage-driver=vfs", "--log-level=error"}
	return run(t, []string{"HOME=" + p.dir, "CONTAINERS_CONF=" + p.dir + "/containers.conf"}, "podman", append(private, args...)...)
}

// container runs an image's programs as a privileged container with a read-only root would.
// It takes only a chroot, as many test machines give a container runtime no cgroups.
type container struct {
	User            string
	Env, Entrypoint []string

	root string
	uid  int
	// switchDir and state are mounted at /run/openvswitch and /var/lib/neutron.
	switchDir, state string
}

// newContainer takes the number of the image's user.
func (p podman) newContainer(t *testing.T, image, switchDir string, uid int) container {
	c := container{root: p.run(t, "image", "mount", image), uid: uid, switchDir: switchDir, state: testlab.TempDir(t)}
	testlab.Check(t, json.Unmarshal([]byte(p.run(t, "image", "inspect", "--format={{json .Config}}", image)), &c))
	run(t, nil, "chown", strconv.Itoa(uid), c.state)
	for _, mountPoint := range []string{"/proc", "/run/openvswitch"} {
		testlab.Check(t, os.MkdirAll(c.root+mountPoint, 0o755))
	}
	return c
}

const enter = `root=$1
mount --bind -o ro "$root" "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs tmp "$root/tmp"
mount --bind "$2" "$root/run/openvswitch"
mount --bind "$3" "$root/var/lib/neutron"
shift 3
exec env -i "$@"`

func (c container) command(argv ...string) *exec.Cmd {
	return exec.Command("unshare", slices.Concat(
		[]string{"--mount", "--net", "sh", "-ec", enter, "enter", c.root, c.switchDir, c.state}, c.Env,
		[]string{testlab.Program("chroot"), fmt.Sprintf("--userspec=%d:%[1]d", c.uid), c.root}, argv)...)
}
