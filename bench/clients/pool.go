// The default pool of database/sql, with a transaction for each request.
// By itself, database/sql takes another connection when it finds one closed before it has sent anything.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	_ "github.com/go-sql-driver/mysql"
)

var lock sync.Mutex
var report = struct {
	Driver       string   `json:"driver"`
	Acknowledged int      `json:"acknowledged"`
	Errors       []string `json:"errors"`
	SlowestMs    int64    `json:"slowest_ms"`
}{Errors: []string{}}

func request(pool *sql.DB) error {
	transaction, err := pool.Begin()
	if err != nil {
		return err
	}
	defer transaction.Rollback()
	if _, err := transaction.Exec("INSERT INTO orders (node) VALUES (whoami())"); err != nil {
		return err
	}
	return transaction.Commit()
}

func work(running context.Context, pool *sql.DB) {
	for running.Err() == nil {
		lock.Lock()
		timed := report.Acknowledged > 0
		lock.Unlock()
		began := time.Now()
		err := request(pool)
		lock.Lock()
		if timed {
			report.SlowestMs = max(report.SlowestMs, time.Since(began).Milliseconds())
		}
		if err != nil {
			report.Errors = append(report.Errors, err.Error())
		} else if report.Acknowledged++; report.Acknowledged == 1 {
			fmt.Println("ready")
		}
		lock.Unlock()
		time.Sleep(time.Duration(rand.Intn(300)) * time.Millisecond)
	}
}

func versions() string {
	build, _ := debug.ReadBuildInfo()
	text := "Go " + strings.TrimPrefix(build.GoVersion, "go")
	for _, module := range build.Deps {
		if module.Path == "github.com/go-sql-driver/mysql" {
			text += ", go-sql-driver/mysql " + strings.TrimPrefix(module.Version, "v")
		}
	}
	return text
}

func main() {
	limit, err := time.ParseDuration(os.Args[3] + "s")
	if err != nil {
		log.Fatal(err)
	}
	login := os.Getenv("APP_USER") + ":" + os.Getenv("APP_PASSWORD")
	pool, err := sql.Open("mysql", fmt.Sprintf("%s@tcp(%s:%s)/app", login, os.Args[1], os.Args[2]))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	running, stop := context.WithTimeout(context.Background(), limit)
	go func() {
		io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	var workers sync.WaitGroup
	for i := 0; i < 4; i++ {
		workers.Add(1)
		go func() {
			defer workers.Done()
			work(running, pool)
		}()
	}
	workers.Wait()
	report.Driver = versions()
	json.NewEncoder(os.Stdout).Encode(report)
}
