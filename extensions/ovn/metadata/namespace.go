package metadata

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	netnsDir        = "/run/netns"
	namespacePrefix = "ovnmeta-"
)

// namespace is an open network namespace that has a name, as "ip netns" gives them.
type namespace struct{ *os.File }

func namespacePath(network string) string { return filepath.Join(netnsDir, namespacePrefix+network) }

// networksWithNamespace lists the networks that have one, whoever made it.
func networksWithNamespace() ([]string, error) {
	entries, err := os.ReadDir(netnsDir)
	var networks []string
	for _, entry := range entries {
		if network, ours := strings.CutPrefix(entry.Name(), namespacePrefix); ours && validNetwork.MatchString(network) {
			networks = append(networks, network)
		}
	}
	return networks, ignore(err, fs.ErrNotExist)
}

// openNamespace returns fs.ErrNotExist also for a name that has lost its mount, as after a container's restart.
func openNamespace(network string) (namespace, error) {
	file, err := os.Open(namespacePath(network))
	if err != nil {
		return namespace{}, err
	}
	var stat unix.Statfs_t
	err = unix.Fstatfs(int(file.Fd()), &stat)
	if err == nil && stat.Type != unix.NSFS_MAGIC {
		err = fs.ErrNotExist
	}
	if err != nil {
		_ = file.Close()
		return namespace{}, err
	}
	return namespace{file}, nil
}

func ensureNamespace(network string) (namespace, error) {
	ns, err := openNamespace(network)
	if !errors.Is(err, fs.ErrNotExist) {
		return ns, err
	}
	if err := errors.Join(shareNetnsDir(), removeNamespace(network)); err != nil {
		return ns, err
	}
	path := namespacePath(network)
	if err := os.WriteFile(path, nil, 0o444); err != nil {
		return ns, err
	}
	err = onLockedThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		return unix.Mount("/proc/thread-self/ns/net", path, "", unix.MS_BIND, "")
	})
	if err != nil {
		return ns, errors.Join(err, os.Remove(path))
	}
	return openNamespace(network)
}

// shareNetnsDir makes the folder a shared mount, as "ip netns add" does. If that program did it later,
// it would cover our mounts with copies, and they could not be removed.
func shareNetnsDir() error {
	if err := os.MkdirAll(netnsDir, 0o755); err != nil {
		return err
	}
	share := func() error { return unix.Mount("", netnsDir, "", unix.MS_SHARED|unix.MS_REC, "") }
	err := share()
	if errors.Is(err, unix.EINVAL) {
		err = unix.Mount(netnsDir, netnsDir, "", unix.MS_BIND|unix.MS_REC, "")
		if err == nil {
			err = share()
		}
	}
	if err != nil {
		return fmt.Errorf("making %s a shared mount, which takes CAP_SYS_ADMIN: %w", netnsDir, err)
	}
	return nil
}

func removeNamespace(network string) error {
	path := namespacePath(network)
	_ = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // If a mount stays, removing fails.
	return ignore(os.Remove(path), fs.ErrNotExist)
}

// do calls f inside the namespace. Sockets that f opens stay there.
func (ns namespace) do(f func() error) error {
	return onLockedThread(func() error {
		if err := netns.Set(netns.NsHandle(ns.Fd())); err != nil {
			return fmt.Errorf("entering %s: %w", ns.Name(), err)
		}
		return f()
	})
}

// onLockedThread calls f, which may move its thread to another namespace, and brings the thread home. If that fails
// the thread stays locked, and so ends with its goroutine, which is a callback's own.
func onLockedThread(f func() error) (err error) {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		if back := netns.Set(home); back == nil {
			runtime.UnlockOSThread()
		} else {
			err = errors.Join(err, back)
		}
		_ = home.Close()
	}()
	return f()
}

// ignore returns err unless it is the one named.
func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

func hasNamespaceFile(network string) bool {
	_, err := os.Lstat(namespacePath(network))
	return err == nil
}
