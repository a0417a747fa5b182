"""Small applications on real drivers, each with its driver's defaults and no retries of its own.

Every client follows the same rules:

- Its last arguments are HOST, PORT and the most SECONDS that it may run. APP_USER and APP_PASSWORD hold its login.
- It inserts into `app.orders`, except for sysbench, which has a table of its own.
- It prints "ready" once a request has worked, and runs until its standard input closes.
- It then prints one line of JSON: `driver` (names and versions), `acknowledged` (a count), `errors` (a message for each
  failed request) and `slowest_ms`. Requests that began before "ready" pay for the start-up, and are not timed.
"""
