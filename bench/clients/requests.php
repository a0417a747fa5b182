<?php
// PDO with a connection for each request, as under PHP-FPM.

function input_closed(): bool
{
    [$read, $write, $except] = [[STDIN], null, null];
    return stream_select($read, $write, $except, 0, 5000) > 0;
}

[, $host, $port, $seconds] = $argv;
$report = ["driver" => "PHP " . PHP_VERSION . " PDO", "acknowledged" => 0, "errors" => [], "slowest_ms" => 0];
$end = hrtime(true) + 1e9 * $seconds;
while (!input_closed() && ($began = hrtime(true)) < $end) {
    $timed = $report["acknowledged"] > 0;
    try {
        $db = new PDO("mysql:host=$host;port=$port;dbname=app", getenv("APP_USER"), getenv("APP_PASSWORD"));
        $db->exec("INSERT INTO orders (node) VALUES (whoami())");
        if (++$report["acknowledged"] === 1) {
            echo "ready\n";
        }
    } catch (PDOException $error) {
        $report["errors"][] = $error->getMessage();
    }
    if ($timed) {
        $report["slowest_ms"] = max($report["slowest_ms"], intdiv(hrtime(true) - $began, 1000000));
    }
    // The connection stays open while the page is rendered.
    usleep(40000);
    $db = null;
}
echo json_encode($report), "\n";
