package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// database is a standing session with Neutron's database. Asking the API instead would load the server.
type database struct {
	c       *cloud
	queries io.Writer
	answers *bufio.Reader
}

func (c *cloud) openDatabase() *database {
	ctx, cancel := context.WithCancel(context.Background())
	client := c.server.Command(ctx, "mariadb", "--no-defaults", "--socket="+filepath.Join(c.server.Dir, "mysql.sock"),
		"--batch", "--unbuffered", "--skip-column-names", "neutron")
	c.Cleanup(func() { cancel(); _ = client.Wait() }) // It was killed.
	queries, err := client.StdinPipe()
	c.Check(err)
	answers, err := client.StdoutPipe()
	c.Check(err)
	c.Check(client.Start())
	return &database{c, queries, bufio.NewReader(answers)}
}

// ask runs a query that has one row.
func (db *database) ask(query string) string {
	_, err := fmt.Fprintf(db.queries, "select (%s);\n", query)
	db.c.Check(err)
	answer, err := db.answers.ReadString('\n')
	db.c.Check(err)
	return strings.TrimSpace(answer)
}

func (db *database) allActive(ports []cloudlab.Port) bool {
	return db.ask("select count(*) from ports where status = 'ACTIVE' and id in ('"+strings.Join(ids(ports), "','")+"')") == strconv.Itoa(len(ports))
}
