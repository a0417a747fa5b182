import com.google.gson.Gson;
import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/** HikariCP's default pool, with a transaction for each request. The first argument is mysql or mariadb. */
public class Hikari {
    static final String INSERT = "INSERT INTO orders (node) VALUES (whoami())";
    static final List<String> errors = new ArrayList<>();
    static volatile long acknowledged;
    static volatile boolean stopped;
    static long slowest;

    static void request(HikariDataSource pool) throws SQLException {
        try (Connection connection = pool.getConnection()) {
            connection.setAutoCommit(false);
            try (PreparedStatement insert = connection.prepareStatement(INSERT, Statement.RETURN_GENERATED_KEYS)) {
                insert.executeUpdate();
            }
            connection.commit();
        }
    }

    static void work(HikariDataSource pool) {
        while (!stopped) {
            boolean timed = acknowledged > 0;
            long began = System.nanoTime();
            String failure = null;
            try {
                request(pool);
            } catch (SQLException | RuntimeException error) {
                failure = error.toString();
            }
            count(failure, timed ? (System.nanoTime() - began) / 1_000_000 : 0);
            LockSupport.parkNanos(ThreadLocalRandom.current().nextLong(300_000_000));
        }
    }

    static synchronized void count(String failure, long milliseconds) {
        slowest = Math.max(slowest, milliseconds);
        if (failure != null) errors.add(failure);
        else if (++acknowledged == 1) System.out.println("ready");
    }

    static String versions(HikariDataSource pool) throws Exception {
        Properties hikari = new Properties();
        hikari.load(Hikari.class.getResourceAsStream("/META-INF/maven/com.zaxxer/HikariCP/pom.properties"));
        try (Connection connection = pool.getConnection()) {
            DatabaseMetaData driver = connection.getMetaData();
            String version = driver.getDriverVersion().replaceFirst("^\\D*([\\d.]+).*", "$1");
            return "HikariCP " + hikari.getProperty("version") + ", " + driver.getDriverName() + " " + version;
        }
    }

    public static void main(String[] args) throws Exception {
        HikariConfig config = new HikariConfig();
        config.setJdbcUrl("jdbc:" + args[0] + "://" + args[1] + ":" + args[2] + "/app");
        config.setUsername(System.getenv("APP_USER"));
        config.setPassword(System.getenv("APP_PASSWORD"));
        try (HikariDataSource pool = new HikariDataSource(config)) {
            String driver = versions(pool);
            List<Thread> threads = new ArrayList<>();
            for (int i = 0; i < 4; i++) threads.add(new Thread(() -> work(pool)));
            threads.forEach(Thread::start);
            CompletableFuture.supplyAsync(() -> new Scanner(System.in).hasNextLine())
                    .completeOnTimeout(false, Long.parseLong(args[3]), TimeUnit.SECONDS)
                    .join();
            stopped = true;
            for (Thread thread : threads) thread.join();
            System.out.println(new Gson().toJson(
                    Map.of("driver", driver, "acknowledged", acknowledged, "errors", errors, "slowest_ms", slowest)));
        }
    }
}
