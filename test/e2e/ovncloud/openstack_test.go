package ovncloud_test

import (
	_ "embed"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

var (
	//go:embed testdata/identities.py
	identitiesScript string
	//go:embed testdata/compute.py
	computeScript string
)

// keystoneAndNova is in only one of the releases.
var keystoneAndNova = testlab.Feature{Name: "Keystone and Nova", Present: installed("keystone-manage") && installed("nova-manage")}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

const (
	password = "s3cret-pw"
	secret   = "s3cret-shared"

	// The addresses are in the controller's namespace.
	keystoneAddress = "127.0.0.1:5000"
	computeAddress  = "127.0.0.1:8774"
	metadataAddress = "127.0.0.1:8775"
	authURL         = "http://" + keystoneAddress + "/v3"
)

const keystoneConf = `[DEFAULT]
use_stderr = true
[database]
connection = %[2]s
[identity]
password_hash_rounds = 4
[fernet_tokens]
key_repository = %[1]s/keys
[fernet_receipts]
key_repository = %[1]s/keys
[credential]
key_repository = %[1]s/keys
`

const novaConf = `[DEFAULT]
use_stderr = true
state_path = %[1]s
transport_url = %[2]s
[api_database]
connection = %[3]s
[database]
connection = %[4]s
[keystone_authtoken]
interface = public
%[5]s
[neutron]
service_metadata_proxy = true
metadata_proxy_shared_secret = ` + secret + `
endpoint_override = http://192.0.2.1:9696
%[5]s
`

// login is Nova's own, and the monitor's.
const login = "auth_type = password\nauth_url = " + authURL + "\nusername = nova\npassword = " + password +
	"\nuser_domain_name = Default\nproject_name = service\nproject_domain_name = Default\n"

// database makes one in the controller's MariaDB, and returns its URL.
func (c *cloud) database(name string) string {
	c.neutron.SQL("CREATE DATABASE " + name + " CHARACTER SET utf8")
	return "mysql+pymysql://root@192.0.2.1/" + name
}

// serve runs a WSGI application as Debian does: under uWSGI, with no Content-Length in its answers.
func (c *cloud) serve(name, address, variable string) {
	c.Start(name, "env", variable, "uwsgi_python3", "--need-app", "--die-on-term", "--enable-threads", "--buffer-size", "65535",
		"--rem-header", "Content-Length", "--http-socket", address, "--wsgi-file", testlab.Program(name))
}

func (c *cloud) awaitServer(url string) {
	c.t.Helper()
	c.await(url, "200 ", func() string { return request(c.Node, http.MethodGet, url, "") })
}

// startKeystone returns the id of an application credential.
func (c *cloud) startKeystone() string {
	c.t.Helper()
	dir := filepath.Join(c.Dir, "keystone")
	conf := c.WriteFile("keystone/keystone.conf", fmt.Sprintf(keystoneConf, dir, c.database("keystone")))
	for _, args := range [][]string{
		{"db_sync"},
		{"fernet_setup", "--keystone-user=root", "--keystone-group=root"},
		{"bootstrap", "--bootstrap-password=" + password, "--bootstrap-region-id=One", "--bootstrap-public-url=" + authURL},
	} {
		c.Run("keystone-manage", append([]string{"--config-file", conf}, args...)...)
	}
	c.serve("keystone-wsgi-public", keystoneAddress, "OS_KEYSTONE_CONFIG_DIR="+dir)
	c.awaitServer(authURL)
	return c.Run("/usr/bin/python3", "-c", identitiesScript, authURL, password, "http://"+computeAddress+"/v2.1", "http://"+computeAddress+"/v2.1/no/such/path")
}

// instance is one of Nova's. Its host is empty until it is scheduled.
type instance struct{ name, id, project, host string }

// startNova returns the process whose log has the events that reach hv1.
func (c *cloud) startNova(instances ...instance) *testlab.Process {
	c.t.Helper()
	dir := filepath.Join(c.Dir, "nova")
	conf := c.WriteFile("nova/nova.conf", fmt.Sprintf(novaConf, dir, cloudlab.BrokerURL, c.database("nova_api"), c.database("nova"), login))
	if err := os.Symlink("/usr/share/nova-common/api-paste.ini", filepath.Join(dir, "api-paste.ini")); err != nil {
		c.t.Fatal(err)
	}
	for _, args := range [][]string{{"api_db", "sync"}, {"db", "sync", "--local_cell"}, {"cell_v2", "create_cell"}} {
		c.Run("nova-manage", append([]string{"--config-file", conf}, args...)...)
	}
	args := []string{"-c", computeScript, conf}
	for _, i := range instances {
		args = append(args, strings.Join([]string{i.name, i.id, i.project, i.host}, ","))
	}
	compute := c.Start("compute", "/usr/bin/python3", args...)
	c.serve("nova-api-wsgi", computeAddress, "OS_NOVA_CONFIG_DIR="+dir)
	c.serve("nova-metadata-wsgi", metadataAddress, "OS_NOVA_CONFIG_DIR="+dir)
	testlab.Within(c.t, patience, "hv1 to listen", func() bool {
		if !compute.Running() {
			c.t.Fatal("the instances were not made")
		}
		return strings.Contains(compute.Log(), "listening\n")
	})
	c.awaitServer("http://" + computeAddress)
	c.awaitServer("http://" + metadataAddress)
	return compute
}
